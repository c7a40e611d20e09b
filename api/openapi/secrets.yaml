paths:
  /secrets:
    get:
      operationId: listSecrets
      tags: [secrets]
      summary: List the team's secrets. No route gives a value back.
      parameters:
        - $ref: "#/components/parameters/Limit"
        - $ref: "#/components/parameters/Cursor"
      responses:
        "200":
          description: One page, oldest first.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/SecretList"}
        default: {$ref: "#/components/responses/Failure"}
  /secrets/{secret}:
    put:
      operationId: setSecret
      tags: [secrets]
      summary: Make a secret, or give it a new value, which its sandboxes use from their next request.
      parameters:
        - {name: secret, in: path, required: true, description: The secret's name., schema: {type: string}}
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/SecretValue"}
      responses:
        "200":
          description: The secret.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Secret"}
        default: {$ref: "#/components/responses/Failure"}
    delete:
      operationId: deleteSecret
      tags: [secrets]
      summary: Remove a secret. Requests that hold its placeholder then fail.
      parameters:
        - {name: secret, in: path, required: true, description: The secret's name or id., schema: {type: string}}
      responses:
        "204": {description: It is gone.}
        default: {$ref: "#/components/responses/Failure"}
  /sandboxes/{sandbox}/connections:
    get:
      operationId: listConnections
      tags: [secrets]
      summary: List a sandbox's newest outbound connections, or those that follow `after`, oldest first. It wakes nothing, and finds deleted sandboxes too.
      parameters:
        - $ref: "#/components/parameters/SandboxRef"
        - {name: after, in: query, description: The seq of the last line that the caller has., schema: {type: integer, format: int64, x-go-type-skip-optional-pointer: false}}
        - $ref: "#/components/parameters/Limit"
      responses:
        "200":
          description: The connections.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/ConnectionList"}
        default: {$ref: "#/components/responses/Failure"}
components:
  schemas:
    SecretValue:
      type: object
      required: [value]
      properties:
        value: {type: string, description: One line of up to 64 KiB. White space around it is dropped.}
    Secret:
      type: object
      required: [id, name, version, createdAt, updatedAt]
      properties:
        id: {type: string}
        name: {type: string}
        version: {type: integer, description: Starts at 1 and rises with each new value.}
        locked: {type: boolean, description: The server lacks the key that its value was encrypted with.}
        createdAt: {type: string, format: date-time}
        updatedAt: {type: string, format: date-time}
    SecretList:
      type: object
      required: [secrets]
      properties:
        secrets: {type: array, items: {$ref: "#/components/schemas/Secret"}}
        nextCursor: {type: string}
    SecretGrant:
      type: object
      description: A variable that holds a placeholder, which is replaced by the secret's value in the headers of HTTPS requests to the hosts.
      required: [variable, secret, hosts]
      properties:
        variable: {type: string}
        secret: {type: string, description: The secret's name.}
        hosts: {type: array, items: {type: string}, description: "Domains and *.domain, with :PORT if that is not 443."}
    Connection:
      type: object
      description: The attempts of one second that went to one place.
      required: [seq, time, allowed, count, sentBytes, receivedBytes]
      properties:
        seq: {type: integer, format: int64}
        time: {type: string, format: date-time}
        protocol: {type: string, description: "tcp, udp, icmp, another's number, or dns for a refused name. Absent for attempts that came too fast to be listed."}
        name: {type: string, description: "The domain that led there, if one is known."}
        address: {type: string}
        port: {type: integer}
        allowed: {type: boolean}
        count: {type: integer, format: int64}
        sentBytes: {type: integer, format: int64, description: It grows while a connection is open.}
        receivedBytes: {type: integer, format: int64}
        secrets: {type: array, items: {type: string}, description: The names of the secrets that were used.}
    ConnectionList:
      type: object
      required: [sandboxId, connections]
      properties:
        sandboxId: {type: string}
        connections: {type: array, items: {$ref: "#/components/schemas/Connection"}}
