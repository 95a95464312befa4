//! How the address of a node is written.

/// Nodes know each other by this text, so a name is not resolved here.
pub fn node_address(text: &str) -> Result<String, String> {
    let text = text.trim().to_ascii_lowercase();
    let is_host =
        |host: &str| !host.is_empty() && host.chars().all(|it| it.is_ascii_alphanumeric() || ".-_:[]".contains(it));
    match text.rsplit_once(':') {
        Some(("0.0.0.0" | "[::]", _)) => Err("the other nodes must be able to reach this address".into()),
        Some((host, port)) if is_host(host) && port.parse::<u16>().is_ok_and(|port| port > 0) => Ok(text),
        _ => Err("expected HOST:PORT, such as 10.0.0.1:25672".into()),
    }
}
