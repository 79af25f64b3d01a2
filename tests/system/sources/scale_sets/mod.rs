//! What is particular to scale sets. Most tests run the real daemon on a paused clock, with GitHub and a
//! backend in memory.

mod demand;
mod emulator;
mod recovery;
mod reload;
mod rig;
mod sets;
mod switches;
mod visibility;
