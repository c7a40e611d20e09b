paths:
  /webhooks:
    get:
      operationId: listWebhooks
      tags: [webhooks]
      summary: List the team's webhooks and how their deliveries stand. Needs an admin key.
      responses:
        "200":
          description: The webhooks, oldest first, without their secrets.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/WebhookList"}
        default: {$ref: "#/components/responses/Failure"}
    post:
      operationId: createWebhook
      tags: [webhooks]
      summary: Have the team's events from now on posted to a URL. Needs an admin key.
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/WebhookRequest"}
      responses:
        "201":
          description: The webhook. This is the only time that its secret is shown.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Webhook"}
        default: {$ref: "#/components/responses/Failure"}
  /webhooks/{webhook}:
    delete:
      operationId: deleteWebhook
      tags: [webhooks]
      summary: Remove a webhook, and what it was still owed. Needs an admin key.
      parameters:
        - {name: webhook, in: path, required: true, description: The webhook's id., schema: {type: string}}
      responses:
        "204": {description: It is gone.}
        default: {$ref: "#/components/responses/Failure"}
components:
  schemas:
    WebhookRequest:
      type: object
      required: [url]
      properties:
        url: {type: string}
        events: {type: array, items: {type: string}, description: The types of event to send. The default is all.}
    Webhook:
      type: object
      required: [id, team, url, events, createdAt, delivered, dropped, failures]
      properties:
        id: {type: string}
        team: {type: string}
        url: {type: string}
        events: {type: array, items: {type: string}, description: Empty if every type is sent.}
        createdAt: {type: string, format: date-time}
        delivered: {type: integer, format: int64}
        dropped: {type: integer, format: int64, description: Events that were given up after a day of failures.}
        failures: {type: integer, description: Failed attempts since the last success.}
        lastError: {type: string}
        retryAt: {type: string, format: date-time}
        secret: {type: string, description: Signs each request. Only in the answer to createWebhook.}
    WebhookList:
      type: object
      required: [webhooks]
      properties:
        webhooks: {type: array, items: {$ref: "#/components/schemas/Webhook"}}
