//! The demo and the benchmarks: stock PostgreSQL beside lazy_drop, on throwaway clusters.

mod callgrind;
mod demo;
mod lab;
mod load;
mod options;
mod pgbench;
mod plots;
mod results;
mod samples;
mod slow_disk;
mod workloads;

use clap::Parser;
use clap::builder::PossibleValuesParser;

use crate::lab::Lab;
use crate::options::{Options, Places};

#[derive(Parser)]
#[command(name = "bench")]
enum Command {
    /// Shows a create-and-drop loop and one big drop, in under a minute
    Demo(Places),
    /// Runs the benchmarks. `make bench PG=17` or `PG_CONFIG=...` chooses the server
    Run {
        /// The workloads to run; by default all
        #[arg(long, value_delimiter = ',', value_parser = PossibleValuesParser::new(workloads::names()))]
        workloads: Vec<String>,
        #[command(flatten)]
        options: Options,
    },
}

fn main() {
    match Command::parse() {
        Command::Demo(places) => demo::run(&places),
        Command::Run { workloads, options } => run(&workloads, Lab::new(options)),
    }
}

fn run(names: &[String], mut lab: Lab) {
    let chosen = workloads::chosen(names);
    for (number, workload) in (1..).zip(&chosen) {
        eprintln!("[{number}/{}] {}: {}", chosen.len(), workload.name, workload.title);
        lab.results.begin(workload.name, workload.title);
        (workload.run)(&mut lab);
        // After each workload, so that a run that is cut short still leaves its figures.
        lab.results.write(&lab.options.out);
        plots::draw(lab.results.section(), &lab.options.out).unwrap();
    }
    println!("{}", lab.results.markdown());
    eprintln!("Tables, JSON and plots are in {}", lab.options.out.display());
}
