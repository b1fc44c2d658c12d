resource "random_pet" "name" {}

resource "local_file" "hello" {
  filename = pathexpand("~/aplomb-examples/hello.txt")
  content  = "Hello, ${random_pet.name.id}!\n"
}

output "name" {
  value = random_pet.name.id
}
