//! The daemon from end to end, on a real Nomad.

mod access;
mod ahead;
mod discovery;
mod failures;
mod fdio;
mod jobspecs;
mod lifecycle;
mod matching;
mod pipeline;
mod secrets;
mod text;
mod warm;
