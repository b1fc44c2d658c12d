resource "random_pet" "zone" {}

output "domain" {
  value = "${random_pet.zone.id}.example.com"
}
