# Sends aplomb the project's Admin Activity audit log.

variable "aplomb_url" {
  description = "The daemon's external_url"
  type        = string
}

variable "token" {
  description = "From `aplomb token create NAME --role reporter`"
  type        = string
  sensitive   = true
}

resource "google_pubsub_topic" "changes" {
  name = "aplomb-changes"
}

resource "google_logging_project_sink" "changes" {
  name                   = "aplomb-changes"
  destination            = "pubsub.googleapis.com/${google_pubsub_topic.changes.id}"
  filter                 = "log_id(\"cloudaudit.googleapis.com/activity\")"
  unique_writer_identity = true
}

resource "google_pubsub_topic_iam_member" "sink" {
  topic  = google_pubsub_topic.changes.id
  role   = "roles/pubsub.publisher"
  member = google_logging_project_sink.changes.writer_identity
}

resource "google_pubsub_subscription" "aplomb" {
  name                       = "aplomb"
  topic                      = google_pubsub_topic.changes.id
  message_retention_duration = "3600s"

  # Pub/Sub cannot send a header of your choice.
  push_config {
    push_endpoint = "${var.aplomb_url}/api/v1/changes?token=${var.token}"
  }

  expiration_policy {
    ttl = ""
  }
}
