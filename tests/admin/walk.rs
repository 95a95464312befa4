//! Every route as each kind of user. Whatever is in the virtual host that they may not enter is named `hidden`.

use leveret::admin::{ROUTES, Route};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use crate::amqp::Amqp;
use crate::http::{Answer, Http};
use crate::managed;
use crate::support::Broker;

/// A virtual host in which the user, the queue, the exchange and all else have the virtual host's name.
struct Tenant {
    name: &'static str,
    amqp: Amqp,
    connection: String,
    node: String,
    port: u16,
}

impl Tenant {
    fn new(broker: &Broker, name: &'static str) -> Self {
        let admin = Http::guest(broker);
        let (both, policy) = (format!("{name}/{name}"), json!({ "pattern": "", "definition": { "max-length": 9 } }));
        admin.put(&format!("vhosts/{name}"), json!({}));
        admin.add_user(name, "");
        admin.permit(name, name, [".*"; 3]);
        admin.put(&format!("topic-permissions/{both}"), json!({ "exchange": name, "write": ".*", "read": ".*" }));
        admin.put(&format!("queues/{both}"), json!({ "durable": true }));
        admin.put(&format!("exchanges/{both}"), json!({ "durable": true }));
        for end in ["q", "e"] {
            admin.post(&format!("bindings/{name}/e/{name}/{end}/{name}"), json!({ "routing_key": name }));
        }
        admin.put(&format!("policies/{both}"), policy.clone());
        admin.put(&format!("operator-policies/{both}"), policy);
        admin.put(&format!("parameters/federation-upstream/{both}"), json!({ "value": { "uri": name } }));
        admin.put(&format!("global-parameters/{name}"), json!({ "value": name }));
        admin.put(&format!("vhost-limits/{name}/max-queues"), json!({ "value": 9 }));
        admin.put(&format!("user-limits/{name}/max-channels"), json!({ "value": 9 }));
        let mut amqp = Amqp::open(broker, &format!("{name}:pw"), name).unwrap();
        amqp.publish(name, name, name.as_bytes()).unwrap();
        amqp.declare("consumed", &[]).and_then(|()| amqp.consume("consumed")).unwrap();
        let first_name = |path: &str| admin.column(path, "name")[0].as_str().unwrap().to_owned();
        let (connection, node) = (first_name(&format!("vhosts/{name}/connections")), first_name("nodes"));
        Self { name, amqp, connection, node, port: broker.address("AMQP").port() }
    }

    fn path(&self, route: &Route) -> String {
        let fill = |part: &str| {
            let text = match part {
                "{connection}" => self.connection.clone(),
                "{channel}" => format!("{} (1)", self.connection),
                "{node}" => self.node.clone(),
                "{port}" | "{within}" => self.port.to_string(),
                "{unit}" => "days".to_owned(),
                "{protocol}" => "amqp".to_owned(),
                "{component}" => "federation-upstream".to_owned(),
                "{name}" if route.path.contains("-limits/") => "max-connections".to_owned(),
                _ if part.starts_with('{') => self.name.to_owned(),
                _ => return part.to_owned(),
            };
            utf8_percent_encode(&text, NON_ALPHANUMERIC).to_string()
        };
        route.path.split('/').map(fill).collect::<Vec<_>>().join("/")
    }

    /// Asks every route, with a body that would do for any of them. What deletes comes last.
    fn walk(&self, http: &Http) -> Vec<(&'static Route, Answer)> {
        let body = json!({
            "name": "changed", "password": "changed", "tags": "changed", "durable": true, "value": 7, "count": 1,
            "configure": "changed", "write": "changed", "read": "changed", "exchange": "changed", "pattern": "changed",
            "definition": { "max-length": 7 }, "routing_key": self.name, "payload": "changed",
            "ackmode": "ack_requeue_false", "users": [], "queues": [{ "vhost": self.name, "name": "changed" }],
        });
        let mut routes: Vec<_> = ROUTES.iter().collect();
        routes.sort_by_key(|route| (route.method != "GET", route.method == "DELETE"));
        let ask = |route: &'static Route| {
            let body = if route.method == "GET" { Value::Null } else { body.clone() };
            (route, http.send(route.method.as_str(), &self.path(route), body))
        };
        routes.into_iter().map(ask).collect()
    }
}

/// What a user with this tag reaches, by the start of the path. This is written apart from the broker's own table.
fn reaches(tag: &str, route: &Route) -> bool {
    let is_under = |starts: &str| starts.split(' ').any(|start| route.path.starts_with(start));
    let reads = route.method == "GET";
    match route.path {
        _ if is_under("user cluster/ definitions global-parameters") || route.path.contains("permissions") => false,
        _ if is_under("nodes") => tag == "monitoring",
        _ if is_under("parameters") => tag == "policymaker",
        _ if is_under("policies") => reads || tag == "policymaker",
        _ if is_under("vhost operator-policies cluster-name") => reads,
        _ => true,
    }
}

#[test]
fn without_a_login_or_a_tag_no_route_answers() {
    let broker = managed().started();
    let (tenant, admin) = (Tenant::new(&broker, "hidden"), Http::guest(&broker));
    let before = admin.get("definitions");
    let strangers = [("guest", "wrong"), ("guest", ""), ("nobody", "pw"), ("hidden", "pw"), ("(operator)", "")];
    let strangers = strangers.map(|(user, password)| admin.login(user, password));
    for http in strangers.iter().chain([&Http::anonymous(broker.address("HTTP"))]) {
        for (route, answer) in tenant.walk(http) {
            assert!(answer.status == 401 && !answer.body.contains("hidden"), "{}: {answer:?}", route.path);
        }
    }
    assert_eq!(admin.get("definitions"), before);
}

#[test]
fn nothing_leaks_across_virtual_hosts_or_tags() {
    for tag in ["management", "policymaker", "monitoring"] {
        let broker = managed().started();
        let (mut hidden, own, admin) =
            (Tenant::new(&broker, "hidden"), Tenant::new(&broker, "own"), Http::guest(&broker));
        let http = admin.add_user("own", tag);
        let settings = |sections: &[&str]| {
            let all = admin.get("definitions");
            (admin.get("definitions/hidden"), sections.iter().map(|it| all[it].clone()).collect::<Vec<_>>())
        };
        let fixed =
            ["users", "vhosts", "permissions", "topic_permissions", "global_parameters", "policies", "parameters"];
        let fixed = &fixed[..if tag == "policymaker" { 5 } else { 7 }];
        let before = settings(fixed);

        for (is_own, (route, answer)) in [(false, &hidden), (true, &own)]
            .into_iter()
            .flat_map(|(is_own, it)| it.walk(&http).into_iter().map(move |it| (is_own, it)))
        {
            let seen = format!("{tag}, {} {}: {answer:?}", route.method, route.path);
            // Monitoring means seeing that there are other virtual hosts, and who is connected to them.
            let watches = tag == "monitoring"
                && ["vhosts", "connections", "channels"].iter().any(|it| route.path.starts_with(it));
            assert!(!answer.body.contains("hidden") || watches, "{seen}");
            assert!(answer.status < 500 && !answer.body.contains("password_hash"), "{seen}");
            assert!(
                answer.status == 401 || (reaches(tag, route) && (is_own || !route.path.contains("{vhost}"))),
                "{seen}"
            );
        }
        assert_eq!(settings(fixed), before, "{tag}");
        assert_eq!(admin.get("queues/hidden/hidden")["messages"], 1, "{tag}");
        hidden.amqp.ping().unwrap();
        assert_eq!(http.get("overview")["object_totals"]["queues"], if tag == "monitoring" { 3 } else { 1 }, "{tag}");
    }
}

#[test]
fn an_administrator_reaches_what_the_others_do_not() {
    let broker = managed().started();
    for (route, answer) in Tenant::new(&broker, "hidden").walk(&Http::guest(&broker)) {
        // What is deleted first takes the rest with it, no shovel runs here, and the node is in no cluster.
        let may_miss =
            route.method == "DELETE" || ["shovel", "redrive", "cluster/nodes"].iter().any(|it| route.path.contains(it));
        assert!(
            answer.status < 300 || (may_miss && answer.status < 500),
            "{} {}: {answer:?}",
            route.method,
            route.path
        );
    }
}
