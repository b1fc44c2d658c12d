//! The texts by which an object is found. Only their keyed hashes are stored.

use serde_json::Value as Json;

use super::Cipher;

const NAMES: [&str; 12] = [
    "id",
    "arn",
    "name",
    "self_link",
    "url",
    "bucket",
    "function_name",
    "identifier",
    "alarm_name",
    "cluster_identifier",
    "key_id",
    "security_group_rule_id",
];
/// An event about a part of an object often names only the whole.
const PARENTS: [&str; 9] = [
    "security_group_id",
    "route_table_id",
    "network_acl_id",
    "role",
    "user",
    "group",
    "queue_url",
    "zone_id",
    "table_name",
];
/// Their rules are objects of their own to a provider that lists them.
const RULE_SOURCES: [(&str, &str); 5] = [
    ("cidr_blocks", "cidr_ipv4"),
    ("ipv6_cidr_blocks", "cidr_ipv6"),
    ("prefix_list_ids", "prefix_list_id"),
    ("security_groups", "referenced_security_group_id"),
    ("source_security_group_id", "referenced_security_group_id"),
];

#[derive(Clone, Debug, PartialEq)]
pub enum ObjectKey {
    /// What a person or an event calls it, in any case.
    Name(String),
    /// Likewise for an object that it is a part of.
    Parent(String),
    /// No other object has it.
    Unique(String),
    /// Every object with a secret has it, so that those can be read without the rest.
    HoldsSecret,
}

impl ObjectKey {
    pub fn hash(&self, cipher: &Cipher) -> i64 {
        let (kind, text) = match self {
            Self::Name(text) => ("name", text.to_lowercase()),
            Self::Parent(text) => ("parent", text.to_lowercase()),
            Self::Unique(text) => ("unique", text.clone()),
            Self::HoldsSecret => ("secret", String::new()),
        };
        cipher.digester("object key").with(kind).with(text).finish_as_number()
    }
}

/// `applied` is its configuration, if that is known.
pub fn of_stored(kind: &str, attributes: &Json, identity: &Json, applied: &Json) -> Vec<ObjectKey> {
    let parents = PARENTS
        .iter()
        .filter_map(|name| text(&attributes[name]))
        .map(|it| ObjectKey::Parent(it.into()));
    let mut keys =
        Vec::from_iter(names(attributes).into_iter().map(ObjectKey::Name).chain(parents));
    keys.extend(unique(kind, attributes, identity));
    match kind {
        "aws_security_group_rule" => {
            keys.extend(rules(&attributes["security_group_id"], &attributes["type"], attributes))
        }
        "aws_security_group" | "aws_default_security_group" => {
            for side in ["ingress", "egress"] {
                // Without `applied`, the rules that were read may be anyone's.
                let own = applied[side].as_array().and(attributes[side].as_array());
                keys.extend(
                    own.into_iter()
                        .flatten()
                        .flat_map(|it| rules(&attributes["id"], &side.into(), it)),
                );
            }
        }
        _ => {}
    }
    keys
}

/// A stored object that has any of these is the same one. The first is always there.
pub fn of_listed(kind: &str, attributes: &Json, identity: &Json) -> Vec<ObjectKey> {
    let mut keys = unique(kind, attributes, identity);
    if let Some(side) =
        kind.strip_prefix("aws_vpc_security_group_").and_then(|it| it.strip_suffix("_rule"))
    {
        let sources = RULE_SOURCES.iter().filter_map(|(_, name)| text(&attributes[name]));
        keys.extend(
            sources.map(|it| rule(&attributes["security_group_id"], &side.into(), attributes, it)),
        );
    }
    keys
}

pub fn names(attributes: &Json) -> Vec<String> {
    let mut all =
        Vec::from_iter(NAMES.iter().filter_map(|name| text(&attributes[name])).map(str::to_owned));
    for metadata in
        ["/metadata/0", "/object/value/metadata"].iter().filter_map(|it| attributes.pointer(it))
    {
        let (name, namespace) = (text(&metadata["name"]), text(&metadata["namespace"]));
        all.extend(
            name.map(Into::into)
                .into_iter()
                .chain(namespace.zip(name).map(|(outer, own)| format!("{outer}/{own}"))),
        );
    }
    all
}

fn unique(kind: &str, attributes: &Json, identity: &Json) -> Vec<ObjectKey> {
    let full_names =
        Vec::from_iter(["arn", "self_link"].iter().filter_map(|name| text(&attributes[name])));
    let id = text(&attributes["id"]);
    // Several types can manage one object. An id that a cloud has made up tells it under any of them.
    let is_made_up = |id: &&str| {
        id.rsplit_once('-')
            .is_some_and(|(_, hex)| hex.len() == 17 && hex.bytes().all(|it| it.is_ascii_hexdigit()))
    };
    let made_up =
        [id, text(&attributes["security_group_rule_id"])].into_iter().flatten().filter(is_made_up);
    let typed = [
        id.filter(|_| full_names.is_empty()).map(Into::into),
        (!identity.is_null()).then(|| identity.to_string()),
    ];
    // An ARN may be that of the object to which this one is attached.
    let family = kind.replace("_default_", "_");
    let typed = full_names
        .iter()
        .map(|it| it.to_string())
        .chain(typed.into_iter().flatten())
        .map(|it| format!("{family} {it}"));
    typed.chain(made_up.map(Into::into)).map(ObjectKey::Unique).collect()
}

fn rules(group: &Json, side: &Json, own: &Json) -> Vec<ObjectKey> {
    let members =
        |name: &str| own[name].as_array().map_or(std::slice::from_ref(&own[name]), Vec::as_slice);
    let sources = RULE_SOURCES
        .iter()
        .flat_map(|(name, _)| members(name))
        .chain((own["self"] == true).then_some(group));
    sources.filter_map(text).map(|it| rule(group, side, own, it)).collect()
}

fn rule(group: &Json, side: &Json, own: &Json, source: &str) -> ObjectKey {
    let protocol = match text(&own["protocol"]).or(text(&own["ip_protocol"])).unwrap_or_default() {
        "all" => "-1",
        "1" => "icmp",
        "6" => "tcp",
        "17" => "udp",
        "58" => "icmpv6",
        other => other,
    };
    let has_ports = matches!(protocol, "tcp" | "udp" | "icmp" | "icmpv6");
    let ports = has_ports.then(|| [&own["from_port"], &own["to_port"]]);
    ObjectKey::Unique(
        serde_json::json!([
            group,
            side,
            protocol,
            ports,
            source.rsplit_once("/sg-").map_or(source.into(), |it| format!("sg-{}", it.1))
        ])
        .to_string(),
    )
}

fn text(json: &Json) -> Option<&str> {
    json.as_str().filter(|it| !it.is_empty() && *it != crate::lang::HIDDEN)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_listed_object_is_known_under_any_type_that_manages_it_and_under_no_namesake() {
        let rule = json!({ "id": "sgr-1", "security_group_id": "sg-1", "ip_protocol": "tcp", "from_port": 22, "to_port": 22, "cidr_ipv4": "10.0.0.0/8" });
        let written = json!({ "type": "ingress", "security_group_id": "sg-1", "protocol": "6", "from_port": 22, "to_port": 22, "cidr_blocks": ["1.0.0.0/8", "10.0.0.0/8"] });
        let (group, role) = (
            json!({ "id": "sg-1", "arn": "a", "ingress": [written] }),
            json!({ "id": "app", "arn": "one" }),
        );
        let ingress = "aws_vpc_security_group_ingress_rule";
        for (listed, stored, applied, expected) in [
            ((ingress, &rule), ("aws_security_group_rule", &written), json!({}), true),
            ((ingress, &rule), ("aws_security_group", &group), json!({ "ingress": [] }), true),
            ((ingress, &rule), ("aws_security_group", &group), json!({}), false),
            (
                ("aws_security_group", &group),
                ("aws_default_security_group", &group),
                json!({}),
                true,
            ),
            (
                ("aws_iam_role", &role),
                ("aws_iam_role", &json!({ "id": "app", "arn": "other" })),
                json!({}),
                false,
            ),
            (("aws_iam_role", &role), ("aws_iam_user", &json!({ "id": "app" })), json!({}), false),
        ] {
            let keys = of_stored(stored.0, stored.1, &Json::Null, &applied);
            assert_eq!(
                of_listed(listed.0, listed.1, &Json::Null).iter().any(|it| keys.contains(it)),
                expected,
                "{stored:?}"
            );
        }
    }
}
