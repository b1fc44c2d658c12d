# One Vault role for a stack's plans, which reads, and one for its applies. The stack's settings:
#
#   inherit_env = false
#   identity    = { audience = "vault" }
#   env         = { VAULT_ADDR = "…", TERRAFORM_VAULT_AUTH_JWT = "$APLOMB_IDENTITY_TOKEN" }
#
# And its provider:
#
#   provider "vault" {
#     skip_child_token = true
#     auth_login_jwt {
#       mount = "aplomb"
#       role  = terraform.applying ? "STACK-apply" : "STACK-plan"
#     }
#   }

variable "issuer" {
  description = "The daemon's external_url"
  type        = string
}

variable "stack" {
  type = string
}

variable "path" {
  description = "What the stack manages, such as secret/app/*"
  type        = string
}

locals {
  capabilities = { plan = ["read", "list"], apply = ["read", "list", "create", "update", "delete"] }
}

resource "vault_jwt_auth_backend" "aplomb" {
  path               = "aplomb"
  oidc_discovery_url = var.issuer
  bound_issuer       = var.issuer
}

resource "vault_policy" "run" {
  for_each = local.capabilities
  name     = "${var.stack}-${each.key}"
  policy   = jsonencode({ path = { (var.path) = { capabilities = each.value } } })
}

resource "vault_jwt_auth_backend_role" "run" {
  for_each        = vault_policy.run
  backend         = vault_jwt_auth_backend.aplomb.path
  role_name       = each.value.name
  role_type       = "jwt"
  user_claim      = "sub"
  bound_audiences = ["vault"]
  bound_subject   = "stack:${var.stack}:phase:${each.key}"
  token_policies  = [each.value.name]
  # The provider logs in once, so this must outlast the longest apply.
  token_ttl = 4 * 3600
}
