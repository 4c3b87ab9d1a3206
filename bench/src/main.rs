//! The demo and the benchmarks: stock PostgreSQL beside lazy_drop, on throwaway clusters.

mod demo;
mod lab;
mod load;
mod pgbench;
mod plots;
mod results;
mod samples;
mod slow_disk;
mod workloads;

use std::path::PathBuf;

use bytesize::ByteSize;
use clap::builder::PossibleValuesParser;
use clap::{Args, Parser};

use crate::lab::Lab;

#[derive(Parser)]
#[command(name = "bench")]
enum Command {
    /// Shows a create-and-drop loop and one big drop, in under a minute
    Demo(Places),
    /// Runs the benchmarks. `make bench PG=17` or `PG_CONFIG=...` chooses the server
    Run(Options),
}

#[derive(Args, Clone)]
pub struct Places {
    /// Where clusters go that should be on a real disk
    #[arg(long, default_value = "/var/tmp")]
    disk: PathBuf,
    /// Where clusters go that should be in memory
    #[arg(long, default_value = "/dev/shm")]
    memory: PathBuf,
}

#[derive(Args)]
pub struct Options {
    /// The workloads to run; by default all but mariadb
    #[arg(long, value_delimiter = ',', value_parser = PossibleValuesParser::new(workloads::names()))]
    workloads: Vec<String>,
    /// Sizes of shared_buffers, such as 128MB,8GB, in place of each workload's own
    #[arg(long, value_delimiter = ',', value_parser = megabytes)]
    sizes: Vec<u64>,
    /// How often each side is measured; the slowest workloads stop at 3, and the quickest multiply it
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// A setting for every cluster, such as lazy_drop.shrink_rate=128MB
    #[arg(long, value_parser = setting)]
    set: Vec<(String, String)>,
    /// Runs everything once at toy sizes, only to show that it works
    #[arg(long)]
    quick: bool,
    /// Where the JSON, the Markdown and the plots go
    #[arg(long, default_value = "target/bench")]
    out: PathBuf,
    #[command(flatten)]
    places: Places,
}

/// Reads a size as PostgreSQL does, with 1024 MB to the GB.
fn megabytes(text: &str) -> Result<u64, String> {
    let size: ByteSize = text.to_lowercase().replace('b', "ib").parse()?;
    Some(size.0 >> 20).filter(|&size| size > 0).ok_or("give at least 1MB, with its unit".into())
}

fn setting(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.into(), value.into())).ok_or("write NAME=VALUE")
}

fn main() {
    match Command::parse() {
        Command::Demo(places) => demo::run(&places),
        Command::Run(options) => {
            let mut lab = Lab::new(options);
            let chosen = workloads::chosen(&lab.options.workloads);
            for (number, workload) in chosen.iter().enumerate() {
                eprintln!(
                    "[{}/{}] {}: {}",
                    number + 1,
                    chosen.len(),
                    workload.name,
                    workload.title
                );
                lab.results.begin(workload.name, workload.title);
                (workload.run)(&mut lab);
                // After each workload, so that a run that is cut short still leaves its figures.
                lab.results.write(&lab.options.out);
            }
            println!("{}", lab.results.markdown());
            eprintln!("Tables, JSON and plots are in {}", lab.options.out.display());
        }
    }
}
