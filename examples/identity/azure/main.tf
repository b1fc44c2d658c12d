# One managed identity for a stack's plans, which reads, and one for its applies.
# The stack's settings:
#
#   inherit_env = false
#   identity    = { audience = "api://AzureADTokenExchange", lifetime = "1h" }
#   env         = { ARM_USE_OIDC = "true", ARM_OIDC_TOKEN_FILE_PATH = "$APLOMB_IDENTITY_TOKEN_FILE", ARM_TENANT_ID = "…", ARM_SUBSCRIPTION_ID = "…" }
#   plan_env    = { ARM_CLIENT_ID = "<client_ids.plan>" }
#   apply_env   = { ARM_CLIENT_ID = "<client_ids.apply>" }

variable "issuer" {
  description = "The daemon's external_url"
  type        = string
}

variable "stack" {
  type = string
}

variable "resource_group" {
  description = "Where the identities are kept"
  type        = object({ name = string, location = string })
}

variable "scope" {
  description = "The id of the subscription or resource group that the stack manages"
  type        = string
}

provider "azurerm" {
  features {}
}

locals {
  roles = { plan = "Reader", apply = "Contributor" }
}

resource "azurerm_user_assigned_identity" "run" {
  for_each            = local.roles
  name                = "aplomb-${var.stack}-${each.key}"
  resource_group_name = var.resource_group.name
  location            = var.resource_group.location
}

resource "azurerm_federated_identity_credential" "run" {
  for_each            = azurerm_user_assigned_identity.run
  name                = "aplomb"
  resource_group_name = var.resource_group.name
  parent_id           = each.value.id
  issuer              = var.issuer
  audience            = ["api://AzureADTokenExchange"]
  subject             = "stack:${var.stack}:phase:${each.key}"
}

resource "azurerm_role_assignment" "run" {
  for_each             = azurerm_user_assigned_identity.run
  principal_id         = each.value.principal_id
  role_definition_name = local.roles[each.key]
  scope                = var.scope
}

output "client_ids" {
  value = { for phase, identity in azurerm_user_assigned_identity.run : phase => identity.client_id }
}
