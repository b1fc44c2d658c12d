# A network across three zones, with a public and a private subnet in each.

provider "aws" {
  region                  = "eu-west-1"
  skip_metadata_api_check = true

  default_tags {
    tags = { Project = "shop" }
  }
}

locals {
  zones = { for index, letter in ["a", "b", "c"] : "eu-west-1${letter}" => index }
}

resource "aws_vpc" "main" {
  cidr_block           = "10.0.0.0/16"
  enable_dns_hostnames = true
  tags                 = { Name = "shop" }
}

resource "aws_internet_gateway" "main" {
  vpc_id = aws_vpc.main.id
}

resource "aws_subnet" "public" {
  for_each          = local.zones
  vpc_id            = aws_vpc.main.id
  availability_zone = each.key
  cidr_block        = cidrsubnet(aws_vpc.main.cidr_block, 8, each.value)
  tags              = { Name = "public-${each.key}" }
}

resource "aws_subnet" "private" {
  for_each          = local.zones
  vpc_id            = aws_vpc.main.id
  availability_zone = each.key
  cidr_block        = cidrsubnet(aws_vpc.main.cidr_block, 8, 100 + each.value)
  tags              = { Name = "private-${each.key}" }
}

resource "aws_route_table" "public" {
  vpc_id = aws_vpc.main.id
  tags   = { Name = "public" }
}

resource "aws_route" "internet" {
  route_table_id         = aws_route_table.public.id
  destination_cidr_block = "0.0.0.0/0"
  gateway_id             = aws_internet_gateway.main.id
}

resource "aws_route_table" "private" {
  for_each = local.zones
  vpc_id   = aws_vpc.main.id
  tags     = { Name = "private-${each.key}" }
}

resource "aws_route_table_association" "public" {
  for_each       = aws_subnet.public
  subnet_id      = each.value.id
  route_table_id = aws_route_table.public.id
}

resource "aws_route_table_association" "private" {
  for_each       = aws_subnet.private
  subnet_id      = each.value.id
  route_table_id = aws_route_table.private[each.key].id
}

resource "aws_security_group" "tier" {
  for_each = {
    balancer = { ports = [80, 443], from = ["0.0.0.0/0"] }
    bastion  = { ports = [22], from = ["192.0.2.0/24"] }
    app      = { ports = [8080], from = [for subnet in aws_subnet.public : subnet.cidr_block] }
    queue    = { ports = [5672], from = [for subnet in aws_subnet.private : subnet.cidr_block] }
    cache    = { ports = [6379], from = [for subnet in aws_subnet.private : subnet.cidr_block] }
    database = { ports = [5432], from = [for subnet in aws_subnet.private : subnet.cidr_block] }
  }
  name   = each.key
  vpc_id = aws_vpc.main.id

  dynamic "ingress" {
    for_each = each.value.ports
    content {
      protocol    = "tcp"
      from_port   = ingress.value
      to_port     = ingress.value
      cidr_blocks = each.value.from
    }
  }

  egress {
    protocol    = "-1"
    from_port   = 0
    to_port     = 0
    cidr_blocks = [aws_vpc.main.cidr_block]
  }
}
