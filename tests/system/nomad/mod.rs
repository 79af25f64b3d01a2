//! The daemon from end to end, on a real Nomad.

mod access;
