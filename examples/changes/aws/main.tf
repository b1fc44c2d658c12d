# Sends aplomb each call that changes something in this account and region.
# The account needs a CloudTrail trail with management events. IAM's calls arrive in us-east-1 only.

variable "aplomb_url" {
  description = "The daemon's external_url"
  type        = string
}

variable "token" {
  description = "From `aplomb token create NAME --role reporter`"
  type        = string
  sensitive   = true
}

resource "aws_cloudwatch_event_connection" "aplomb" {
  name               = "aplomb"
  authorization_type = "API_KEY"

  auth_parameters {
    api_key {
      key   = "Authorization"
      value = "Bearer ${var.token}"
    }
  }
}

resource "aws_cloudwatch_event_api_destination" "aplomb" {
  name                             = "aplomb"
  connection_arn                   = aws_cloudwatch_event_connection.aplomb.arn
  invocation_endpoint              = "${var.aplomb_url}/api/v1/changes"
  http_method                      = "POST"
  invocation_rate_limit_per_second = 50
}

resource "aws_cloudwatch_event_rule" "changes" {
  name = "aplomb-changes"
  event_pattern = jsonencode({
    detail-type = ["AWS API Call via CloudTrail"]
    detail      = { readOnly = [false], errorCode = [{ exists = false }] }
  })
}

resource "aws_iam_role" "sender" {
  name_prefix = "aplomb-changes-"
  assume_role_policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [{ Effect = "Allow", Action = "sts:AssumeRole", Principal = { Service = "events.amazonaws.com" } }]
  })
}

resource "aws_iam_role_policy" "sender" {
  role = aws_iam_role.sender.id
  policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [{ Effect = "Allow", Action = "events:InvokeApiDestination", Resource = aws_cloudwatch_event_api_destination.aplomb.arn }]
  })
}

resource "aws_cloudwatch_event_target" "aplomb" {
  rule     = aws_cloudwatch_event_rule.changes.name
  arn      = aws_cloudwatch_event_api_destination.aplomb.arn
  role_arn = aws_iam_role.sender.arn
}
