//! `leveret ctl`: rabbitmqctl's verbs over the management API.

mod api;
mod cluster;
mod definitions;
mod lists;
mod output;
mod run;
mod status;
mod verbs;

pub use api::{Api, Error, Target};
pub use run::Session;
pub use verbs::Verb;
