openapi: 3.0.3
info:
  title: Torpor
  version: "1"
  description: |
    Torpor's own API. Every route wants an API key and sees only the records of that key's team.
    A read-only key may use GET routes, except those that reach inside a sandbox.
    Request bodies are JSON of at most 1 MiB, and unknown fields are refused.
    Responses may gain fields and enumerations may gain values.
  license:
    name: Apache-2.0
servers:
  - url: /torpor/v1
security:
  - bearer: []
  - apiKey: []
paths:
  /server:
    get:
      operationId: getServer
      tags: [server]
      summary: Describe the server and the calling key.
      responses:
        "200":
          description: The server.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/ServerInfo"}
        default: {$ref: "#/components/responses/Failure"}
components:
  securitySchemes:
    bearer: {type: http, scheme: bearer}
    apiKey: {type: apiKey, in: header, name: X-API-Key}
  parameters:
    SandboxRef:
      name: sandbox
      in: path
      required: true
      description: A sandbox's id or name.
      schema: {type: string}
    Limit:
      name: limit
      in: query
      description: The most items to return, up to 1000. The default is 100.
      schema: {type: integer}
    Cursor:
      name: cursor
      in: query
      description: The nextCursor of the page before.
      schema: {type: string}
  responses:
    Failure:
      description: The request failed.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Error"}
  schemas:
    Error:
      type: object
      required: [code, message]
      properties:
        code:
          type: string
          description: >-
            One of invalid (400), unauthenticated (401), forbidden (403), not_found (404), conflict (409), asleep (409),
            expired (410), too_large (413), exhausted (429), internal (500), damaged (500), unavailable (503) and no_space (507).
        message: {type: string, description: "The cause and, where there is one, the cure."}
    Duration:
      type: string
      description: A length of time such as 500ms, 30s, 1h30m or 7d, or never.
      example: 10m
    Strings:
      type: object
      additionalProperties: {type: string}
      x-go-type: map[string]string
    ServerInfo:
      type: object
      required: [version, domain, team, keyId, role, operator]
      properties:
        version: {type: string}
        domain: {type: string, description: Sandbox ports are served at PORT-ID.DOMAIN.}
        team: {type: string}
        keyId: {type: string}
        role: {$ref: "#/components/schemas/Role"}
        operator: {type: boolean, description: Whether the key may manage every team's keys and quotas.}
