//! Tests that start, crash and replicate real clusters. `make test` runs them; CONTRIBUTING.md says
//! how to run one.

mod aio;
mod backups;
mod configurations;
mod differential;
mod disk;
mod fallbacks;
mod faults;
mod gates;
mod hooks;
mod invariants;
mod loading;
mod locks;
mod manual;
mod monitoring;
mod neighbours;
mod pacing;
mod power_cuts;
mod readers;
mod reference;
mod repeated_truncate;
mod replay;
mod shutdown;
mod stalls;
mod standby;
mod suites;
mod support;
mod temp_tables;
mod trim;
mod update;
mod upgrade;
mod vacuum;
