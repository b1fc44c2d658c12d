variable "api_key" {
  type      = string
  sensitive = true
}

resource "random_password" "database" {
  length  = 32
  special = false
}

resource "local_sensitive_file" "environment" {
  filename        = pathexpand("~/aplomb-examples/production.env")
  file_permission = "0600"
  content         = <<-END
    API_KEY=${var.api_key}
    DATABASE_PASSWORD=${random_password.database.result}
  END
}
