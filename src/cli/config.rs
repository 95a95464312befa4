//! The configuration file. Its keys are the flags of `serve`, and its values become their defaults, which puts it
//! under variables and flags and gives every new flag its key.

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail};
use clap::{Arg, Command};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::admin::decode;
use crate::base::suggestion;

/// `serve` with the defaults that the file gives.
pub fn apply(path: &Path, mut serve: Command) -> anyhow::Result<Command> {
    let file = path.display();
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {file}"))?;
    let text = decode(&bytes).map_err(|reason| anyhow!("{file}: {reason}"))?;
    let line = |offset: usize| 1 + text.as_bytes()[..offset].iter().filter(|byte| **byte == b'\n').count();
    // The error's own display quotes the line, which may hold a password.
    let table = DeTable::parse(&text).map_err(|error| {
        anyhow!("{file}, line {}: {}", line(error.span().map_or(0, |it| it.start)), error.message())
    })?;
    let (mut entries, mut seen) = (Vec::new(), Vec::new());
    flatten("", table.get_ref(), &mut entries);
    for (key, value) in entries {
        let place = || format!("{file}, line {}", line(value.span().start));
        let arg = find(&serve, &key).with_context(place)?.clone();
        if seen.contains(&key) {
            bail!("{}: '{key}' is given twice", place());
        }
        let values = values(&arg, value.get_ref(), path.parent().unwrap_or(path));
        let values = values.with_context(|| format!("{}: invalid '{key}'", place()))?;
        serve = serve.mut_arg(arg.get_id(), |arg| arg.default_values(values));
        seen.push(key);
    }
    Ok(serve)
}

/// `cert` in the table `[tls]` is `tls_cert`.
fn flatten<'a>(prefix: &str, table: &'a DeTable<'a>, out: &mut Vec<(String, &'a Spanned<DeValue<'a>>)>) {
    for (key, value) in table {
        let key = format!("{prefix}{}", key.get_ref().replace('-', "_"));
        match value.get_ref() {
            DeValue::Table(inner) => flatten(&format!("{key}_"), inner, out),
            _ => out.push((key, value)),
        }
    }
}

fn find<'a>(serve: &'a Command, key: &str) -> anyhow::Result<&'a Arg> {
    let flags = serve.get_arguments().filter_map(|arg| Some((arg.get_long()?.replace('-', "_"), arg)));
    let flags: Vec<_> = flags.filter(|(name, _)| name != "config").collect();
    let unknown = || anyhow!("unknown key '{key}'{}", suggestion(key, flags.iter().map(|(name, _)| name.as_str())));
    flags.iter().find(|(name, _)| name == key).map(|(_, arg)| *arg).ok_or_else(unknown)
}

/// The value as the command line would have it, checked by the flag's own parser.
fn values(arg: &Arg, value: &DeValue<'_>, directory: &Path) -> anyhow::Result<Vec<String>> {
    let text = match value {
        DeValue::Array(list) if matches!(arg.get_action(), clap::ArgAction::Append) => {
            let each = list.iter().map(|item| values(arg, item.get_ref(), directory));
            return Ok(each.collect::<Result<Vec<_>, _>>()?.concat());
        }
        DeValue::String(path) if arg.get_value_parser().type_id() == std::any::TypeId::of::<PathBuf>() => {
            directory.join(&**path).to_string_lossy().into_owned()
        }
        DeValue::String(text) => text.to_string(),
        DeValue::Integer(number) => i64::from_str_radix(number.as_str(), number.radix())?.to_string(),
        DeValue::Float(number) => number.as_str().to_owned(),
        DeValue::Boolean(flag) => flag.to_string(),
        _ => bail!("expected one string, number or boolean"),
    };
    let alone = Arg::new("value").value_parser(arg.get_value_parser().clone()).allow_hyphen_values(true);
    if let Err(error) = Command::new("").arg(alone).try_get_matches_from(["", "--", &text]) {
        let choices: Vec<_> = arg.get_possible_values().iter().map(|it| it.get_name().to_owned()).collect();
        let cause = std::error::Error::source(&error).map(ToString::to_string);
        bail!("{}", cause.unwrap_or_else(|| format!("expected one of {}", choices.join(", "))));
    }
    Ok(vec![text])
}
