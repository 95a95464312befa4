//! The load generator. `scenario` turns settings into phases; `worker` drives publishers and consumers
//! through one; `meter` times it; `audit` checks what arrived; `report` says how it went.

mod audit;
mod consumer;
mod feature;
mod hgrm;
mod latency;
mod lockstep;
mod message;
mod meter;
mod plan;
mod process;
mod publisher;
mod report;
mod scenario;
mod settings;
mod table;
mod topology;
mod worker;
mod workloads;

pub use plan::Target;
pub use process::Process;
pub use report::Row;
pub use scenario::run;
pub use settings::Settings;
pub use table::Table;
pub use workloads::{Overrides, workload_names};
