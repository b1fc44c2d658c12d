variable "name" {
  type = string
}

variable "domain" {
  type = string
}

variable "workers" {
  type = number
}

resource "local_file" "config" {
  filename = pathexpand("~/aplomb-examples/${var.name}.json")
  content  = jsonencode({ host = "${var.name}.${var.domain}", workers = var.workers })
}
