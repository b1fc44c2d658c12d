# One role for a stack's plans and previews, which reads, and one for its applies.
# The stack's settings:
#
#   inherit_env = false
#   identity    = { audience = "sts.amazonaws.com" }
#   env         = { AWS_WEB_IDENTITY_TOKEN_FILE = "$APLOMB_IDENTITY_TOKEN_FILE" }
#   plan_env    = { AWS_ROLE_ARN = "arn:aws:iam::ACCOUNT:role/aplomb-STACK-plan" }
#   apply_env   = { AWS_ROLE_ARN = "arn:aws:iam::ACCOUNT:role/aplomb-STACK-apply" }

variable "issuer" {
  description = "The daemon's external_url"
  type        = string
}

variable "stack" {
  type = string
}

variable "policies" {
  description = "The ARNs of the policies of each role"
  type        = object({ plan = list(string), apply = list(string) })
}

locals {
  host   = trimprefix(var.issuer, "https://")
  phases = { plan = ["plan", "preview"], apply = ["apply"] }
}

# An account has one of these for each issuer, whatever the number of stacks.
resource "aws_iam_openid_connect_provider" "aplomb" {
  url            = var.issuer
  client_id_list = ["sts.amazonaws.com"]
}

resource "aws_iam_role" "run" {
  for_each = local.phases
  name     = "aplomb-${var.stack}-${each.key}"
  assume_role_policy = jsonencode({
    Version = "2012-10-17"
    Statement = [{
      Effect    = "Allow"
      Action    = "sts:AssumeRoleWithWebIdentity"
      Principal = { Federated = aws_iam_openid_connect_provider.aplomb.arn }
      Condition = {
        StringEquals = {
          "${local.host}:aud" = "sts.amazonaws.com"
          "${local.host}:sub" = [for phase in each.value : "stack:${var.stack}:phase:${phase}"]
        }
      }
    }]
  })
}

resource "aws_iam_role_policy_attachments_exclusive" "run" {
  for_each    = aws_iam_role.run
  role_name   = each.value.name
  policy_arns = var.policies[each.key]
}
