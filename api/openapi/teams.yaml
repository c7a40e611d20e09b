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
  /teams:
    get:
      operationId: listTeams
      tags: [teams]
      summary: Show the quota and use of the caller's team, or of every team for an operator.
      responses:
        "200":
          description: The teams, by name.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/TeamList"}
        default: {$ref: "#/components/responses/Failure"}
  /teams/{team}/quota:
    patch:
      operationId: updateQuota
      tags: [teams]
      summary: Change a team's quota. Needs an operator's key. What already runs is left alone.
      parameters:
        - {name: team, in: path, required: true, schema: {type: string}}
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/QuotaChange"}
      responses:
        "200":
          description: The team.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Team"}
        default: {$ref: "#/components/responses/Failure"}
components:
  schemas:
    Team:
      type: object
      required: [name, quota, use]
      properties:
        name: {type: string}
        quota: {$ref: "#/components/schemas/Quota"}
        use: {$ref: "#/components/schemas/TeamUse"}
    TeamList:
      type: object
      required: [teams]
      properties:
        teams: {type: array, items: {$ref: "#/components/schemas/Team"}}
    TeamUse:
      type: object
      required: [awake, cpus, memoryBytes, storageBytes]
      properties:
        awake: {type: integer, description: Running sandboxes.}
        cpus: {type: integer, x-go-name: CPUs, description: Of running sandboxes.}
        memoryBytes: {type: integer, format: int64, description: Of running and paused sandboxes.}
        storageBytes: {type: integer, format: int64, description: "Of disks, memory images, snapshots and volumes."}
    Quota:
      type: object
      description: Limits on what TeamUse counts. Zero means no limit.
      required: [awake, cpus, memoryBytes, storageBytes, requestRate]
      properties:
        awake: {type: integer}
        cpus: {type: integer, x-go-name: CPUs}
        memoryBytes: {type: integer, format: int64}
        storageBytes: {type: integer, format: int64}
        requestRate: {type: integer, description: "Requests a second, of those that carry an API key."}
    QuotaChange:
      type: object
      description: As Quota. What is left out stays as it is.
      properties:
        awake: {type: integer, x-go-type-skip-optional-pointer: false}
        cpus: {type: integer, x-go-name: CPUs, x-go-type-skip-optional-pointer: false}
        memoryBytes: {type: integer, format: int64, x-go-type-skip-optional-pointer: false}
        storageBytes: {type: integer, format: int64, x-go-type-skip-optional-pointer: false}
        requestRate: {type: integer, x-go-type-skip-optional-pointer: false}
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
