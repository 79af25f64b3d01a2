//! Holds the manual to the product: its examples, its links, and its map of the modules.
