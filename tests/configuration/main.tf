# One of each thing that the `configuration` of a JSON plan describes.

terraform {
  required_providers {
    local = { source = "hashicorp/local", version = ">= 2.0, < 3.0.0" }
    rnd   = { source = "hashicorp/random" }
    tls   = { source = "hashicorp/tls", version = "~> 4.0" }
  }
}
provider "tls" {
  proxy { from_env = false }
}
provider "local" { alias = "other" }
variable "plain" {
  type        = list(object({ a = string, b = optional(number, 2) }))
  default     = [{ a = "x" }]
  description = "A list"
}
variable "secret" {
  default   = "hunter-default"
  sensitive = true
}
variable "needed" {
  deprecated = "no more"
  ephemeral  = true
}
variable "nothing" { default = null }
locals { m = { k = { z = 1 } } }
resource "terraform_data" "a" {
  count            = 2
  input            = { x = var.plain[0].a, y = local.m["k"].z, i = count.index, p = path.module, v = var.plain[count.index * 0].a }
  triggers_replace = [1 + 2, "a${"b"}", null]
  provisioner "local-exec" {
    command = "echo ${self.id}"
    when    = create
    quiet   = true
  }
}
resource "terraform_data" "b" {
  for_each         = toset(["a"])
  input            = [terraform_data.a[0].output.x, terraform_data.a[*].id, each.key, module.c["x"].o, module.d.o.foo, module.d, terraform.workspace, data.local_file.f.content, [for x in var.plain : x.a]]
  triggers_replace = upper("a")
  depends_on       = [terraform_data.a[0], module.d]
}
resource "terraform_data" "empty" {
  lifecycle { enabled = true }
}
resource "terraform_data" "null" { input = null }
data "local_file" "f" {
  provider = local.other
  filename = "main.tf"
}
resource "random_pet" "p" { provider = rnd }
resource "tls_private_key" "k" { algorithm = "ED25519" }
resource "tls_cert_request" "r" {
  private_key_pem = tls_private_key.k.private_key_pem
  subject { common_name = "x" }
}
resource "tls_cert_request" "dyn" {
  private_key_pem = tls_private_key.k.private_key_pem
  dynamic "subject" {
    for_each = [1]
    content { common_name = subject.value }
  }
}
ephemeral "random_password" "e" {
  provider = rnd
  length   = 8
}
module "c" {
  source    = "./child"
  for_each  = { x = 1 }
  v         = each.value
  s         = "hunter-arg"
  providers = { local = local.other }
}
module "d" {
  source     = "./child/inner"
  depends_on = [terraform_data.a]
}
output "o" {
  value       = "const"
  description = "Desc"
  depends_on  = [terraform_data.b]
}
output "s" {
  value     = "hunter-out"
  sensitive = true
}
check "c" {
  data "local_file" "g" { filename = "main.tf" }
  assert {
    condition     = data.local_file.g.content != ""
    error_message = "x"
  }
}
