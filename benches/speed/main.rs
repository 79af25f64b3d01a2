//! Measures the real binary against the floor, on real backends and a simulated GitHub.
//!
//! `scripts/bench [WORD...]` runs the scenarios whose names have one of the words. See docs/speed.md.

mod ahead;
mod burst;
mod commands;
mod floor;
mod footprint;
mod forecast;
mod handover;
mod latency;
mod observing;
mod planning;
mod rig;
#[path = "../../tests/support/mod.rs"]
mod support;
mod tasks;

use std::time::Duration;

use futures::{FutureExt, future::LocalBoxFuture};
use nix::sys::signal::Signal;
use rig::{Backend, Source};

#[tokio::main]
async fn main() {
    let mut scenarios: Vec<(String, LocalBoxFuture<String>)> = Vec::new();
    let mut add = |name: String, scenario| scenarios.push((name, scenario));
    for source in Source::ALL {
        add(format!("latency/nomad/{source}"), latency::measure(Backend::Nomad, source).boxed_local());
        add(format!("burst/{source}"), burst::hundred(source).boxed_local());
        add(format!("idle/{source}"), footprint::idle(source).boxed_local());
        add(format!("thousand/{source}"), burst::thousand(source).boxed_local());
    }
    // Kubernetes can be reached only from inside its own network, where `scripts/bench kubernetes` runs this.
    let kubernetes = std::env::var_os("KUBERNETES_TESTBED_DIR").map(|_| Backend::Kubernetes);
    for backend in [Backend::NomadDocker, Backend::Docker, Backend::Process].into_iter().chain(kubernetes) {
        add(format!("latency/{backend}/webhook"), latency::measure(backend, Source::Webhook).boxed_local());
    }
    for backend in [Backend::Nomad].into_iter().chain(kubernetes) {
        for (how, signal) in [("clean", Signal::SIGTERM), ("crash", Signal::SIGKILL)] {
            add(format!("handover/{backend}/{how}"), handover::measure(backend, signal).boxed_local());
        }
    }
    for host in ["nomad", "docker"].into_iter().chain(kubernetes.map(|_| "kubernetes")) {
        add(format!("tasks/{host}/overhead"), tasks::overhead(host).boxed_local());
        add(format!("tasks/{host}/streaming"), tasks::streaming(host).boxed_local());
    }
    for source in [Source::Poll, Source::Webhook] {
        add(format!("ahead/{source}"), ahead::measure(source).boxed_local());
    }
    for (name, fleet) in planning::Fleet::ALL {
        add(format!("planning/{name}"), planning::measure(fleet).boxed_local());
    }
    add("memory/dozen".into(), footprint::dozen().boxed_local());
    add("memory/fleet".into(), footprint::fleet().boxed_local());
    add("observing/fleet".into(), observing::fleet().boxed_local());
    add("forecast/many".into(), forecast::many().boxed_local());
    add("forecast/large".into(), forecast::large().boxed_local());
    scenarios.extend(commands::scenarios());

    // Cargo adds `--bench`, and nothing under `cargo test`.
    let (flags, words): (Vec<_>, Vec<_>) = std::env::args().skip(1).partition(|word| word.starts_with("--"));
    if flags.iter().any(|flag| flag == "--bench") {
        for (name, scenario) in scenarios {
            if words.is_empty() || words.iter().any(|word| name.contains(word)) {
                println!("{name:<30} {}", scenario.await);
            }
        }
    }
}

fn median(mut samples: Vec<Duration>) -> Duration {
    samples.sort();
    samples[samples.len() / 2]
}

/// Medians, and their ratio.
fn against_floor(ours: Vec<Duration>, floor: Vec<Duration>) -> String {
    let (count, slowest) = (ours.len(), ours.iter().max().expect("there are samples").as_secs_f64());
    let (ours, floor) = (median(ours).as_secs_f64(), median(floor).as_secs_f64());
    format!(
        "{ours:.3} s, floor {floor:.3} s: {:.2}x (median of {count}; slowest {slowest:.3} s)",
        ours / floor
    )
}
