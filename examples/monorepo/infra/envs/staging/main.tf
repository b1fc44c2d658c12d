variable "domain" {
  type = string
}

module "site" {
  source  = "../../modules/site"
  name    = "staging"
  domain  = var.domain
  workers = 1
}
