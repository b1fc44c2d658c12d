# Roles in a project for a stack's plans and for its applies. The stack's settings:
#
#   inherit_env = false
#   identity    = { audience = "aplomb" }
#   env         = { GOOGLE_CREDENTIALS = '<the output "credentials">' }

variable "issuer" {
  description = "The daemon's external_url"
  type        = string
}

variable "project" {
  type = string
}

variable "stack" {
  type = string
}

variable "roles" {
  description = "The role of each phase"
  default     = { plan = "roles/viewer", apply = "roles/editor" }
}

resource "google_iam_workload_identity_pool" "aplomb" {
  project                   = var.project
  workload_identity_pool_id = "aplomb"
}

resource "google_iam_workload_identity_pool_provider" "aplomb" {
  project                            = var.project
  workload_identity_pool_id          = google_iam_workload_identity_pool.aplomb.workload_identity_pool_id
  workload_identity_pool_provider_id = "aplomb"
  attribute_mapping                  = { "google.subject" = "assertion.sub" }
  oidc {
    issuer_uri        = var.issuer
    allowed_audiences = ["aplomb"]
  }
}

resource "google_project_iam_member" "run" {
  for_each = var.roles
  project  = var.project
  role     = each.value
  member   = "principal://iam.googleapis.com/${google_iam_workload_identity_pool.aplomb.name}/subject/stack:${var.stack}:phase:${each.key}"
}

# It holds no secret.
output "credentials" {
  value = jsonencode({
    type               = "external_account"
    audience           = "//iam.googleapis.com/${google_iam_workload_identity_pool_provider.aplomb.name}"
    subject_token_type = "urn:ietf:params:oauth:token-type:jwt"
    token_url          = "https://sts.googleapis.com/v1/token"
    credential_source  = { file = "$APLOMB_IDENTITY_TOKEN_FILE" }
  })
}
