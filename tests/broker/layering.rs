//! The shape of the source: who may import whom, and who may touch the machine.

use std::path::{Path, PathBuf};

use fancy_regex::Regex;

fn files(path: PathBuf) -> Vec<PathBuf> {
    match std::fs::read_dir(&path) {
        Ok(entries) => entries.flat_map(|entry| files(entry.unwrap().path())).collect(),
        Err(_) => Vec::from_iter(path.extension().is_some_and(|it| it == "rs").then_some(path)),
    }
}

fn source() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

/// In the order of `lib.rs`.
fn modules() -> Vec<String> {
    let text = std::fs::read_to_string(source().join("lib.rs")).unwrap();
    text.lines().filter_map(|line| Some(line.split_once("mod ")?.1.strip_suffix(';')?.to_owned())).collect()
}

fn place(module: &str) -> usize {
    modules().iter().position(|other| other == module).unwrap()
}

/// The lines of code in a module that match. Unit tests, which end a file, are free.
fn lines_matching(module: &str, pattern: &str) -> Vec<String> {
    let (regex, paths) = (Regex::new(pattern).unwrap(), files(source().join(module)));
    assert!(!paths.is_empty(), "{module} should be a directory");
    let matching = |path: PathBuf| {
        let text = std::fs::read_to_string(&path).unwrap();
        let code =
            text.lines().take_while(|line| *line != "#[cfg(test)]").filter(|line| !line.trim().starts_with("//"));
        code.filter(|line| regex.is_match(line).unwrap())
            .map(|line| format!("{}: {line}", path.display()))
            .collect::<Vec<_>>()
    };
    paths.into_iter().flat_map(matching).collect()
}

#[track_caller]
fn assert_absent(module: &str, pattern: &str) {
    let found = lines_matching(module, pattern);
    assert!(found.is_empty(), "{}", found.join("\n"));
}

#[test]
fn a_module_imports_only_from_those_before_it() {
    let modules = modules();
    for at in 1..modules.len() {
        // A list that goes on in the next line would hide names from this test.
        let later = modules[at..].join("|");
        assert_absent(&modules[at - 1], &format!(r"\bcrate::(\{{$|(\{{(.* )?)?({later})\b)"));
    }
    assert_absent("connection", r"\bcrate::(queue|store)\b");
}

#[test]
fn the_core_has_no_clock_thread_or_io() {
    for module in &modules()[..=place("shard")] {
        let machine = r"\b(async fn|await|Instant|SystemTime|TcpStream|Mutex|rustix|libc|tokio|memmap2|std::(fs|thread|env|process))\b";
        assert_absent(module, machine);
    }
}

#[test]
fn only_the_runtime_has_glommio_or_unsafe_code() {
    let pattern = r"\b(glommio|unsafe|unsafe_code)\b";
    assert!(!lines_matching("runtime", pattern).is_empty());
    modules().iter().filter(|module| *module != "runtime").for_each(|module| assert_absent(module, pattern));
}
