variable "domain" {
  type = string
}

module "site" {
  source  = "../../modules/site"
  name    = "prod"
  domain  = var.domain
  workers = 4
}
