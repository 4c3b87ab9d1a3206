//! The options of the command line.

use std::path::PathBuf;

use bytesize::ByteSize;
use clap::Args;

#[derive(Args)]
pub struct Places {
    /// Where clusters go that should be on a real disk
    #[arg(long, default_value = "/var/tmp")]
    pub disk: PathBuf,
    /// Where clusters go that should be in memory
    #[arg(long, default_value = "/dev/shm")]
    pub memory: PathBuf,
}

#[derive(Args)]
pub struct Options {
    /// Sizes of shared_buffers, such as 128MB,8GB, in place of each workload's own
    #[arg(long, value_delimiter = ',', value_parser = megabytes)]
    pub sizes: Vec<u64>,
    /// How often each side is measured; the slowest workloads stop at 3, and the quickest multiply it
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    pub rounds: u16,
    /// A setting for every cluster, such as lazy_drop.shrink_rate=128MB
    #[arg(long, value_parser = setting)]
    pub set: Vec<(String, String)>,
    /// The bindir of an installation with a released lazy_drop, which then takes stock's side.
    /// `make bench RELEASE=COMMIT` makes one and passes it
    #[arg(long)]
    pub release: Option<PathBuf>,
    /// Runs everything once at toy sizes, only to show that it works
    #[arg(long)]
    pub quick: bool,
    /// Where the JSON, the Markdown and the plots go
    #[arg(long, default_value = "target/bench")]
    pub out: PathBuf,
    #[command(flatten)]
    pub places: Places,
}

/// Reads a size as PostgreSQL does, with 1024 MB to the GB.
fn megabytes(text: &str) -> Result<u64, String> {
    let size: ByteSize = text.to_lowercase().replace('b', "ib").parse()?;
    Some(size.0 >> 20).filter(|&size| size > 0).ok_or("give at least 1MB, with its unit".into())
}

fn setting(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.into(), value.into())).ok_or("write NAME=VALUE")
}
