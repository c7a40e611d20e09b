paths:
  /keys:
    get:
      operationId: listKeys
      tags: [teams]
      summary: List the team's keys, or every team's for an operator. Needs an admin key.
      parameters:
        - {name: team, in: query, description: Only this team's keys., schema: {type: string}}
      responses:
        "200":
          description: The keys, oldest first, without their secrets.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/KeyList"}
        default: {$ref: "#/components/responses/Failure"}
    post:
      operationId: createKey
      tags: [teams]
      summary: Make a key. Needs an admin key, and an operator's for another team.
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/KeyRequest"}
      responses:
        "201":
          description: The key. This is the only time that its secret is shown.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Key"}
        default: {$ref: "#/components/responses/Failure"}
  /keys/{key}:
    delete:
      operationId: revokeKey
      tags: [teams]
      summary: Revoke a key. Needs an admin key.
      parameters:
        - {name: key, in: path, required: true, description: The key's id., schema: {type: string}}
      responses:
        "204": {description: The key no longer works.}
        default: {$ref: "#/components/responses/Failure"}
components:
  schemas:
    Role:
      type: string
      enum: [admin, member, read-only]
    KeyRequest:
      type: object
      properties:
        name: {type: string, description: Who or what will use the key.}
        team: {type: string, description: The default is the caller's. A team exists from its first key on.}
        role: {$ref: "#/components/schemas/Role"}
    Key:
      type: object
      required: [id, team, role, hint, createdAt]
      properties:
        id: {type: string, description: What events name.}
        name: {type: string}
        team: {type: string}
        role: {$ref: "#/components/schemas/Role"}
        hint: {type: string, description: The last four characters of the secret.}
        createdAt: {type: string, format: date-time}
        revokedAt: {type: string, format: date-time}
        secret: {type: string, description: Only in the answer to createKey.}
    KeyList:
      type: object
      required: [keys]
      properties:
        keys: {type: array, items: {$ref: "#/components/schemas/Key"}}
