terraform {
  required_providers {
    local   = { source = "hashicorp/local" }
    random  = { source = "hashicorp/random" }
    restapi = { source = "mastercard/restapi" }
  }
}

variable "folder" {
  description = "Where the managed file is. The daemon's settings give it."
  type        = string
}

variable "greeting" {
  type = string
}

variable "cloud" {
  description = "The address of the demo's own small API. The daemon's settings give it."
  type        = string
}

locals {
  replicas = 2 # enough for a quiet day
}

provider "restapi" {
  uri                  = var.cloud
  write_returns_object = true
}

resource "restapi_object" "web" {
  path = "/services"
  data = jsonencode({ id = "web", replicas = local.replicas })
}

resource "random_pet" "name" {}

resource "local_file" "hello" {
  filename = "${var.folder}/hello.txt"
  content  = "${var.greeting}, ${random_pet.name.id}!\n"
}

output "name" {
  value = random_pet.name.id
}
