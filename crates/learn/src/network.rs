//! The `network` section: each host that was reached, on the ports on which it was.

use std::collections::BTreeMap;

use proxenos_policy::{Egress, HostRule, RequestRule};
use proxenos_proto::host::{Host, Target};

use crate::trace::Trace;
use crate::yaml::Node;

pub fn section(trace: &Trace) -> Node {
    let given = &trace.start.given;
    let may_be_internal = |target: &&Target| given.allow_internal.iter().any(|rule| rule.allows(target));
    let (internal, public) = trace.targets.iter().partition(may_be_internal);

    let called = given.model_apis.iter().filter(|api| trace.models.contains_key(&api.provider));
    let dialled: Vec<_> = trace.targets.iter().chain(called.map(|api| &api.target)).collect();
    let redirects =
        given.connect_to.iter().filter(|redirect| dialled.iter().any(|to| redirect.applies_to(to)));

    Node::map([
        ("egress", Node::optional(Some(trace.start.egress).filter(|egress| *egress == Egress::None))),
        ("allowed_hosts", rules(trace, public)),
        ("allow_internal", rules(trace, internal)),
        ("connect_to", Node::map(redirects.map(|redirect| (&redirect.from, Node::text(&redirect.to))))),
        ("publish", Node::row_if_any(&trace.published)),
        ("rules", Node::List(given.request_rules.iter().map(request_rule).collect())),
    ])
}

fn request_rule(RequestRule { host, methods, paths }: &RequestRule) -> Node {
    Node::map([
        ("host", Node::text(host)),
        ("methods", Node::row_if_any(methods)),
        ("paths", Node::row_if_any(paths)),
    ])
}

fn rules(trace: &Trace, targets: Vec<&Target>) -> Node {
    let mut ports = BTreeMap::<&Host, Vec<Option<u16>>>::new();
    for target in targets {
        ports.entry(&target.host).or_default().push(Some(target.port));
    }
    let mut rules = Vec::new();
    for (host, mut ports) in ports {
        let web = [Some(80), Some(443)];
        if web.iter().all(|port| ports.contains(port)) {
            ports.retain(|port| !web.contains(port));
            ports.insert(0, None);
        }
        rules.extend(ports.into_iter().map(|port| {
            let rule = HostRule { host: host.clone(), subdomains: false, port };
            match trace.approved.get(host).map(String::as_str) {
                Some("once") => Node::remarked(rule, "you approved it only once"),
                Some("run") => Node::remarked(rule, "you approved it only for that run"),
                _ => Node::text(rule),
            }
        }));
    }
    Node::List(rules)
}
