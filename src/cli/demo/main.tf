terraform {
  required_providers {
    local  = { source = "hashicorp/local" }
    random = { source = "hashicorp/random" }
  }
}

variable "folder" {
  description = "Where the managed file is. The daemon's settings give it."
  type        = string
}

variable "greeting" {
  type = string
}

resource "random_pet" "name" {}

resource "local_file" "hello" {
  filename = "${var.folder}/hello.txt"
  content  = "${var.greeting}, ${random_pet.name.id}!\n"
}

output "name" {
  value = random_pet.name.id
}
