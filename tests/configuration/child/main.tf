terraform {
  required_providers {
    local = { source = "hashicorp/local" }
  }
}
variable "v" {}
variable "s" { sensitive = true }
resource "local_sensitive_file" "f" {
  filename = "x"
  content  = "hunter-attr"
}
resource "random_id" "r" { byte_length = 2 }
resource "terraform_data" "t" {}
module "inner" {
  source = "./inner"
  count  = 1
}
output "o" {
  value      = var.v
  deprecated = "old"
}
