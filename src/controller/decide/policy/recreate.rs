//! Which deleted objects may come back unasked. No schema says whether an object holds data, and a
//! dropped database must not come back empty.

use super::Policy;
use crate::runner::ObjectChange;
use crate::settings::ApplyMode;

/// The ends of the names of types that hold no data.
const ENDINGS: [&str; 20] = [
    "rule",
    "rules",
    "firewall",
    "record",
    "record_set",
    "recordset",
    "route",
    "attachment",
    "association",
    "binding",
    "assignment",
    "member",
    "members",
    "membership",
    "grant",
    "permission",
    "policy",
    "alarm",
    "tag",
    "tags",
];
const KUBERNETES: [&str; 7] =
    ["deployment", "daemonset", "daemon_set", "ingress", "config_map", "role", "cluster_role"];
const MANIFESTS: [&str; 9] = [
    "Deployment",
    "DaemonSet",
    "Ingress",
    "ConfigMap",
    "Role",
    "ClusterRole",
    "RoleBinding",
    "ClusterRoleBinding",
    "NetworkPolicy",
];

pub fn may_recreate(change: &ObjectChange, policy: &Policy) -> bool {
    let instance = &change.object.instance;
    policy.apply == ApplyMode::Auto
        || !change.is_remote
        || holds_no_data(&instance.resource.kind)
        || change.manifest_kind.as_deref().is_some_and(|kind| MANIFESTS.contains(&kind))
        || policy.recreate.iter().any(|pattern| pattern.matches(instance))
}

fn holds_no_data(kind: &str) -> bool {
    let is_version = |word: &str| word.strip_prefix('v').is_some_and(|it| it.parse::<u8>().is_ok());
    let kind =
        kind.rsplit_once('_').filter(|(_, last)| is_version(last)).map_or(kind, |(rest, _)| rest);
    ENDINGS.iter().any(|ending| kind.strip_suffix(ending).is_some_and(|rest| rest.ends_with('_')))
        || kind.contains("_grant_")
        || kind.strip_prefix("kubernetes_").is_some_and(|rest| KUBERNETES.contains(&rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_types_that_hold_no_data_come_back_by_default() {
        let come_back = "aws_security_group_rule aws_vpc_security_group_ingress_rule aws_route53_record \
            aws_route aws_iam_role_policy_attachment aws_route_table_association aws_iam_policy \
            aws_cloudwatch_metric_alarm aws_ec2_tag google_project_iam_member google_compute_firewall \
            google_dns_record_set azurerm_role_assignment postgresql_grant postgresql_grant_role \
            openstack_networking_secgroup_rule_v2 kubernetes_deployment_v1 kubernetes_config_map \
            kubernetes_cluster_role_binding_v1 vault_policy";
        let wait = "aws_db_instance aws_dynamodb_table aws_s3_bucket aws_route53_zone aws_kms_key \
            aws_verifiedpermissions_policy_store aws_api_gateway_deployment postgresql_database \
            postgresql_role kubernetes_secret_v1 kubernetes_stateful_set_v1 kubernetes_namespace \
            kubernetes_persistent_volume_claim vault_identity_entity restapi_object example_reroute";
        for (kinds, expected) in [(come_back, true), (wait, false)] {
            kinds
                .split_whitespace()
                .for_each(|kind| assert_eq!(holds_no_data(kind), expected, "{kind}"));
        }
    }
}
