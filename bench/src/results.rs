//! The figures of a run, the targets that they are held against, and their JSON and Markdown.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::fmt::Write;
use std::fs;
use std::ops::{Bound, RangeBounds};
use std::path::Path;

use harness::Installation;
use procfs::{CpuInfo, Current, Meminfo};
use serde::Serialize;

use crate::options::Options;
use crate::samples::{Samples, round};

#[derive(Clone, Copy, PartialEq, Serialize)]
pub enum Side {
    #[serde(rename = "stock")]
    Stock,
    #[serde(rename = "lazy_drop")]
    Lazy,
    /// Neither: a load that runs with no drops beside it, or one without PostgreSQL.
    #[serde(rename = "other")]
    Other,
}

impl Side {
    pub const BOTH: [Self; 2] = [Self::Stock, Self::Lazy];

    /// Its place in [`Self::BOTH`], and in any array that was made from that.
    pub fn index(self) -> usize {
        usize::from(self == Self::Lazy)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Stock => "stock",
            Self::Lazy => "lazy_drop",
            Self::Other => "other",
        }
    }
}

pub fn pool_name(megabytes: u64) -> String {
    if megabytes.is_multiple_of(1024) {
        format!("{} GB", megabytes / 1024)
    } else {
        format!("{megabytes} MB")
    }
}

#[derive(Serialize)]
pub struct Figure {
    /// What was measured, with its unit.
    pub case: String,
    pub pool_mb: u64,
    pub side: Side,
    pub samples: Samples,
}

impl Figure {
    fn is(&self, case: &str, pool_mb: u64, side: Side) -> bool {
        self.case == case && self.pool_mb == pool_mb && self.side == side
    }
}

#[derive(Serialize)]
struct Target {
    what: String,
    wanted: String,
    /// The median of the samples.
    measured: f64,
    samples: Samples,
    met: bool,
}

/// The worst latency in each slice of one run, in milliseconds, and when the drops came.
#[derive(Serialize)]
pub struct Timeline {
    pub side: Side,
    pub latencies: Vec<(f64, f64)>,
    pub drops: Vec<f64>,
}

#[derive(Default, Serialize)]
pub struct Section {
    pub name: &'static str,
    pub title: &'static str,
    /// Where its servers kept their data.
    places: RefCell<BTreeSet<&'static str>>,
    pub figures: Vec<Figure>,
    pub timelines: Vec<Timeline>,
    targets: Vec<Target>,
    notes: Vec<String>,
}

#[derive(Serialize)]
pub struct Results {
    machine: String,
    quick: bool,
    /// A released lazy_drop has taken stock's side.
    beside_release: bool,
    workloads: Vec<Section>,
}

fn installed_version() -> String {
    let shared = Installation::current().pg_config("--sharedir");
    let control = fs::read_to_string(format!("{shared}/extension/lazy_drop.control")).unwrap();
    let line = control.lines().find(|line| line.starts_with("default_version")).unwrap();
    line.split('\'').nth(1).unwrap().to_owned()
}

impl Results {
    pub fn new(options: &Options) -> Self {
        let cpu = CpuInfo::current().unwrap();
        let memory = Meminfo::current().unwrap().mem_total as f64;
        let machine = format!(
            "lazy_drop {} on {}; {} cores of {}; {:.0} GB of memory",
            installed_version(),
            Installation::current().pg_config("--version"),
            cpu.num_cores(),
            cpu.model_name(0).unwrap_or("an unknown processor"),
            memory / f64::from(1 << 30)
        );
        let (quick, beside_release) = (options.quick, options.release.is_some());
        Self { machine, quick, beside_release, workloads: Vec::new() }
    }

    pub fn begin(&mut self, name: &'static str, title: &'static str) {
        self.workloads.push(Section { name, title, ..Section::default() });
    }

    /// That of the running workload.
    pub fn section(&mut self) -> &mut Section {
        self.workloads.last_mut().expect("a workload has begun")
    }

    pub fn ran_on(&self, place: &'static str) {
        self.workloads.last().expect("a workload has begun").places.borrow_mut().insert(place);
    }

    pub fn record(&mut self, case: &str, pool_mb: u64, side: Side, value: f64) {
        eprintln!("    {:>7} {:<9} {case}: {}", pool_name(pool_mb), side.name(), round(value));
        let figures = &mut self.section().figures;
        match figures.iter_mut().find(|figure| figure.is(case, pool_mb, side)) {
            Some(figure) => figure.samples.0.push(value),
            None => {
                figures.push(Figure { case: case.to_owned(), pool_mb, side, samples: value.into() })
            }
        }
    }

    pub fn add_timeline(&mut self, timeline: Timeline) {
        let timelines = &mut self.section().timelines;
        timelines.retain(|earlier| earlier.side != timeline.side);
        timelines.push(timeline);
    }

    pub fn note(&mut self, note: String) {
        eprintln!("    {note}");
        self.section().notes.push(note);
    }

    pub fn samples(&self, case: &str, pool_mb: u64, side: Side) -> &Samples {
        self.workloads.last().and_then(|section| section.find(case, pool_mb, side)).expect(case)
    }

    /// lazy_drop over stock.
    pub fn ratio(&self, case: &str, pool_mb: u64) -> Samples {
        self.samples(case, pool_mb, Side::Lazy) / self.samples(case, pool_mb, Side::Stock)
    }

    /// Stock over lazy_drop.
    pub fn gain(&self, case: &str, pool_mb: u64) -> Samples {
        self.samples(case, pool_mb, Side::Stock) / self.samples(case, pool_mb, Side::Lazy)
    }

    /// Holds a time of lazy_drop's at a large pool against its own at a small one.
    pub fn judge_growth(&mut self, case: &str, [small, large]: [u64; 2], most: f64) {
        let what = format!("{case}: lazy_drop at {} / at {}", pool_name(large), pool_name(small));
        let growth = self.samples(case, large, Side::Lazy) / self.samples(case, small, Side::Lazy);
        self.judge(what, growth, ..=most);
    }

    pub fn judge_cost(&mut self, case: &str, pool_mb: u64, most: f64) {
        let what = format!("{case}: lazy_drop / stock at {}", pool_name(pool_mb));
        self.judge(what, self.ratio(case, pool_mb), ..=most);
    }

    pub fn judge_gain(&mut self, case: &str, pool_mb: u64, least: f64) {
        let what = format!("{case}: stock / lazy_drop at {}", pool_name(pool_mb));
        self.judge(what, self.gain(case, pool_mb), least..);
    }

    /// Holds a figure of lazy_drop's own against a target.
    pub fn judge_figure(&mut self, case: &str, pool_mb: u64, wanted: impl RangeBounds<f64>) {
        self.judge(case, self.samples(case, pool_mb, Side::Lazy).clone(), wanted);
    }

    /// Holds a median against a target. A miss is reported, and fails nothing.
    pub fn judge(
        &mut self,
        what: impl Into<String>,
        samples: Samples,
        wanted: impl RangeBounds<f64>,
    ) {
        let measured = samples.median();
        let met = wanted.contains(&measured);
        let wanted = match (wanted.start_bound(), wanted.end_bound()) {
            (Bound::Included(least), Bound::Included(most)) => {
                format!("{} to {}", round(*least), round(*most))
            }
            (Bound::Included(least), _) => format!("≥ {least}"),
            (_, Bound::Included(most) | Bound::Excluded(most)) => format!("≤ {most}"),
            _ => unreachable!("a target has a bound"),
        };
        if !self.quick && !self.beside_release {
            let target = Target { what: what.into(), wanted, measured, samples, met };
            self.section().targets.push(target);
        }
    }

    pub fn markdown(&self) -> String {
        let mut text = format!(
            "# Results\n\n{}.\nEach cell is a median, with the least and the most. A ratio is taken within each round.\n",
            self.machine
        );
        if self.quick {
            text += "This was a quick run, whose figures mean nothing.\n";
        }
        if self.beside_release {
            text += "A released lazy_drop has taken the place of each stock server, so no target is judged.\n";
        }
        self.workloads.iter().for_each(|section| section.write_markdown(&mut text).unwrap());
        text
    }

    pub fn write(&self, directory: &Path) {
        fs::create_dir_all(directory).unwrap();
        fs::write(directory.join("results.json"), serde_json::to_string_pretty(self).unwrap())
            .unwrap();
        fs::write(directory.join("results.md"), self.markdown()).unwrap();
    }
}

impl Section {
    fn find(&self, case: &str, pool_mb: u64, side: Side) -> Option<&Samples> {
        self.figures.iter().find(|one| one.is(case, pool_mb, side)).map(|one| &one.samples)
    }

    /// In the order in which they were first measured.
    pub fn cases(&self) -> Vec<&str> {
        let mut cases = Vec::new();
        for figure in &self.figures {
            if !cases.contains(&&*figure.case) {
                cases.push(&figure.case);
            }
        }
        cases
    }

    pub fn pools(&self, case: &str) -> Vec<u64> {
        let pools =
            self.figures.iter().filter(|figure| figure.case == case).map(|figure| figure.pool_mb);
        pools.collect::<BTreeSet<_>>().into_iter().collect()
    }

    fn write_markdown(&self, text: &mut String) -> std::fmt::Result {
        writeln!(text, "\n## {} (`{}`)\n", self.title, self.name)?;
        let places: Vec<_> = self.places.borrow().iter().copied().collect();
        if !places.is_empty() {
            writeln!(text, "Run {}.\n", places.join(", and "))?;
        }
        let sides: Vec<_> = [Side::Other, Side::Stock, Side::Lazy]
            .into_iter()
            .filter(|&side| self.figures.iter().any(|figure| figure.side == side))
            .collect();
        let heading = |side: &Side| match (side, self.timelines.is_empty()) {
            (Side::Other, false) => "no drops",
            (Side::Other, true) => self.name,
            _ => side.name(),
        };
        let headings: Vec<_> = sides.iter().map(heading).collect();
        writeln!(text, "| | `shared_buffers` | {} | lazy_drop / stock |", headings.join(" | "))?;
        writeln!(text, "|---|--:|{}", "--:|".repeat(sides.len() + 1))?;
        for case in self.cases() {
            for pool in self.pools(case) {
                let cells: Vec<_> = sides
                    .iter()
                    .map(|&side| self.find(case, pool, side).map_or(String::new(), Samples::cell))
                    .collect();
                let both =
                    self.find(case, pool, Side::Lazy).zip(self.find(case, pool, Side::Stock));
                let ratio = both.map_or(String::new(), |(lazy, stock)| (lazy / stock).cell());
                let (pool, cells) = (pool_name(pool), cells.join(" | "));
                writeln!(text, "| {case} | {pool} | {cells} | {ratio} |")?;
            }
        }
        if !self.targets.is_empty() {
            writeln!(text, "\n| target | wanted | measured | |\n|---|--:|--:|---|")?;
        }
        for Target { what, wanted, samples, met, .. } in &self.targets {
            let verdict = if *met { "met" } else { "**missed**" };
            writeln!(text, "| {what} | {wanted} | {} | {verdict} |", samples.cell())?;
        }
        self.notes.iter().try_for_each(|note| writeln!(text, "\n{note}"))
    }
}
