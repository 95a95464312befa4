//! The console's files and its sessions. `console/test` drives its pages in a browser.

use std::path::Path;

use serde_json::{Value, json};

use crate::http::Http;
use crate::{assert_contains, managed};

#[test]
fn every_file_is_served_under_a_strict_policy() {
    let broker = managed().started();
    let (http, site) =
        (Http::anonymous(broker.address("HTTP")), Path::new(env!("CARGO_MANIFEST_DIR")).join("console/site"));
    let mut paths = vec![site.clone()];
    while let Some(path) = paths.pop() {
        if path.is_dir() {
            paths.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
            continue;
        }
        let name = path.strip_prefix(&site).unwrap().display();
        let answer = http.raw("GET", &format!("/console/{name}").replace("console/index.html", ""), b"");
        assert!(answer.body == std::fs::read_to_string(&path).unwrap(), "{name} is not in src/admin/console.rs");
        assert_contains(&answer.head, "content-security-policy: default-src 'none'; script-src 'self';");
    }
}

#[test]
fn a_session_has_its_users_present_rights_and_ends_with_a_logout_or_a_new_password() {
    let broker = managed().started();
    let admin = Http::guest(&broker);
    let ann = admin.add_user("ann", "administrator");
    let with = |token: &str| Http::anonymous(broker.address("HTTP")).header(&format!("authorization: Bearer {token}"));
    let [first, second] = [(); 2].map(|()| with(ann.post("session", Value::Null)["token"].as_str().unwrap()));
    assert_eq!([first.status("GET", "users"), with("made-up").status("GET", "whoami")], [200, 401]);
    assert_eq!(first.status("POST", "session"), 401, "a token must not prolong itself");
    first.delete("session");
    admin.add_user("ann", "management");
    assert_eq!(
        [first.status("GET", "whoami"), second.status("GET", "whoami"), second.status("GET", "users")],
        [401, 200, 401]
    );
    admin.put("users/ann", json!({ "password": "new" }));
    assert_eq!(second.status("GET", "whoami"), 401);
}
