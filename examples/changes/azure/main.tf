# Sends aplomb each write and delete in the subscription. The daemon must be up, to answer the handshake.

variable "aplomb_url" {
  description = "The daemon's external_url"
  type        = string
}

variable "token" {
  description = "From `aplomb token create NAME --role reporter`"
  type        = string
  sensitive   = true
}

provider "azurerm" {
  features {}
}

data "azurerm_subscription" "current" {}

resource "azurerm_eventgrid_event_subscription" "aplomb" {
  name                  = "aplomb"
  scope                 = data.azurerm_subscription.current.id
  event_delivery_schema = "EventGridSchema"
  included_event_types = [
    "Microsoft.Resources.ResourceWriteSuccess",
    "Microsoft.Resources.ResourceDeleteSuccess",
  ]

  # Event Grid keeps a URL's query as a secret, and sends it with the handshake too.
  webhook_endpoint {
    url = "${var.aplomb_url}/api/v1/changes?token=${var.token}"
  }
}
