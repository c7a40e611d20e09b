# Code generated from api/openapi/*.yaml by `make generate-api`. DO NOT EDIT.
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
  /keys:
    get:
      operationId: listKeys
      tags: [teams]
      summary: List the team's keys, or every team's for an operator. Needs an admin
        key.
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
        - {name: key, in: path, required: true, description: The key's id., schema: {
            type: string}}
      responses:
        "204": {description: The key no longer works.}
        default: {$ref: "#/components/responses/Failure"}
  /usage:
    get:
      operationId: getUsage
      tags: [usage]
      summary: Add up and price the team's usage, or every team's for an operator.
        No sandbox is woken.
      parameters:
        - {name: by, in: query, description: "sandbox (the default), team, day or
            label:KEY. Days are UTC.", schema: {type: string}}
        - {name: since, in: query, description: The default is the beginning., schema: {
            type: string, format: date-time}}
        - {name: until, in: query, description: The default is now., schema: {type: string,
            format: date-time}}
        - {name: team, in: query, description: Only this team., schema: {type: string}}
        - {name: sandbox, in: query, description: "Only this sandbox, by id or name.
            It may have been deleted.", schema: {type: string}}
        - {name: label, in: query, description: "Only sandboxes with all of these
            labels, each as KEY=VALUE.", schema: {type: array, items: {type: string}}}
        - {name: top, in: query, description: Return only this many rows. The total
            and the cost still cover all., schema: {type: integer}}
      responses:
        "200":
          description: The report.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/UsageReport"}
        default: {$ref: "#/components/responses/Failure"}
  /usage/states:
    get:
      operationId: getStateTotals
      tags: [usage]
      summary: Count the team's sandboxes in each state, and what they hold.
      responses:
        "200":
          description: One total for each state that has a sandbox.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/StateTotalList"}
        default: {$ref: "#/components/responses/Failure"}
  /sandboxes/{sandbox}/timeline:
    get:
      operationId: getTimeline
      tags: [usage]
      summary: Return a sandbox's states, CPU, memory and disk over time, without
        waking it. It may have been deleted.
      parameters:
        - $ref: "#/components/parameters/SandboxRef"
        - {name: since, in: query, description: The default is its creation., schema: {
            type: string, format: date-time}}
      responses:
        "200":
          description: The timeline.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Timeline"}
        default: {$ref: "#/components/responses/Failure"}
  /volumes:
    get:
      operationId: listVolumes
      tags: [volumes]
      summary: List the team's volumes.
      responses:
        "200":
          description: The volumes, in order of name.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/VolumeList"}
        default: {$ref: "#/components/responses/Failure"}
    post:
      operationId: createVolume
      tags: [volumes]
      summary: Make a volume. One in S3, or for another team, needs an operator's
        key.
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/VolumeRequest"}
      responses:
        "201":
          description: The volume.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Volume"}
        default: {$ref: "#/components/responses/Failure"}
  /volumes/{volume}:
    get:
      operationId: getVolume
      tags: [volumes]
      summary: Describe a volume.
      parameters:
        - {$ref: "#/components/parameters/VolumeRef"}
      responses:
        "200":
          description: The volume.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Volume"}
        default: {$ref: "#/components/responses/Failure"}
    delete:
      operationId: deleteVolume
      tags: [volumes]
      summary: Delete a volume that no sandbox mounts. The objects of a bucket stay.
      parameters:
        - {$ref: "#/components/parameters/VolumeRef"}
        - {name: force, in: query, description: Discard files that have not reached
            the bucket., schema: {type: boolean}}
      responses:
        "204": {description: The volume is gone.}
        default: {$ref: "#/components/responses/Failure"}
  /webhooks:
    get:
      operationId: listWebhooks
      tags: [webhooks]
      summary: List the team's webhooks and how their deliveries stand. Needs an admin
        key.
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
      summary: Have the team's events from now on posted to a URL. Needs an admin
        key.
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
        - {name: webhook, in: path, required: true, description: The webhook's id.,
          schema: {type: string}}
      responses:
        "204": {description: It is gone.}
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
    VolumeRef: {name: volume, in: path, required: true, description: The volume's
        id or name., schema: {type: string}}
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
            One of invalid (400), unauthenticated (401), forbidden (403), not_found
            (404), conflict (409), asleep (409), expired (410), too_large (413), exhausted
            (429), internal (500), damaged (500), unavailable (503) and no_space (507).
        message: {type: string, description: "The cause and, where there is one, the
            cure."}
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
        operator: {type: boolean, description: Whether the key may manage every team's
            keys and quotas.}
    Role:
      type: string
      enum: [admin, member, read-only]
    KeyRequest:
      type: object
      properties:
        name: {type: string, description: Who or what will use the key.}
        team: {type: string, description: The default is the caller's. A team exists
            from its first key on.}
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
    UsageReport:
      type: object
      required: [by, since, until, groups, rows, total, cost]
      properties:
        by: {type: string}
        since: {type: string, format: date-time, description: No earlier than the
            oldest sandbox in the report.}
        until: {type: string, format: date-time}
        groups: {type: integer, description: How many rows there are without top.}
        rows: {type: array, items: {$ref: "#/components/schemas/UsageRow"}, description: "By
            date, or else by CPU time, most first."}
        total: {$ref: "#/components/schemas/UsageRow"}
        cost: {$ref: "#/components/schemas/CostComparison"}
    UsageRow:
      type: object
      required: [key, sandboxes, cpuSeconds, busySeconds, dutyCycle, runningSeconds,
        pausedSeconds, hibernatedSeconds, expiredSeconds, wallSeconds, provisionedByteSeconds,
        residentByteSeconds, storedBytes, storedByteSeconds, storedAsleepByteSeconds,
        creations, wakes, wakeSeconds]
      properties:
        key: {type: string, description: "A sandbox's id, a team, a date or a label's
            value, which is empty for sandboxes without the label."}
        sandbox:
          description: Only when grouped by sandbox.
          allOf: [{$ref: "#/components/schemas/UsageSandbox"}]
          x-go-type: "*UsageSandbox"
        sandboxes: {type: integer}
        cpuSeconds: {type: number, format: double, x-go-name: CPUSeconds, description: "Busy
            CPU time, without Torpor's saving and restoring."}
        busySeconds: {type: number, format: double, description: CPU time divided
            by each sandbox's CPUs.}
        dutyCycle: {type: number, format: double, description: "The share of their
            CPUs that the sandboxes used while running, from 0 to 1."}
        runningSeconds: {type: number, format: double}
        pausedSeconds: {type: number, format: double}
        hibernatedSeconds: {type: number, format: double}
        expiredSeconds: {type: number, format: double}
        wallSeconds: {type: number, format: double, description: The time in all four
            states.}
        provisionedByteSeconds: {type: number, format: double, description: The memory
            limit over the time running or paused.}
        residentByteSeconds: {type: number, format: double, description: The host
            memory really held over that time.}
        storedBytes: {type: integer, format: int64, description: Disks and memory
            images held now. Zero for a day.}
        storedByteSeconds: {type: number, format: double}
        storedAsleepByteSeconds: {type: number, format: double, description: The part
            of storedByteSeconds spent not running.}
        creations: {type: integer, format: int64}
        wakes: {type: integer, format: int64}
        wakeSeconds: {type: number, format: double, description: The time that all
            those wakes took.}
    UsageSandbox:
      type: object
      required: [team, state, cpus, memoryBytes]
      properties:
        name: {type: string}
        team: {type: string}
        state: {type: string, description: "running, paused, hibernated, expired or
            deleted."}
        labels: {$ref: "#/components/schemas/Strings"}
        cpus: {type: integer, x-go-name: CPUs}
        memoryBytes: {type: integer, format: int64}
    CostComparison:
      type: object
      description: Prices in US dollars under each of the server's rate cards.
      x-go-type: cost.Comparison
      x-go-type-import: {path: torpor/internal/cost}
      required: [bills, breakEvens]
      properties:
        bills:
          type: array
          items:
            type: object
            required: [card, title, source, dated, total, busy, idle, storage, creations,
              neverAsleep]
            properties:
              card: {type: string}
              title: {type: string}
              source: {type: string}
              dated: {type: string}
              total: {type: number, description: "The sum of busy, idle, storage and
                  creations."}
              busy: {type: number}
              idle: {type: number, description: For CPUs and memory that were awake
                  with nothing to do.}
              storage: {type: number}
              creations: {type: number}
              neverAsleep: {type: number, description: What the total would be had
                  the sandboxes never slept.}
        breakEvens:
          type: array
          description: The duty cycles at which two cards charge the same.
          items:
            type: object
            required: [dutyCycle, cheaperBelow, cheaperAbove]
            properties:
              dutyCycle: {type: number}
              cheaperBelow: {type: string}
              cheaperAbove: {type: string}
    StateTotal:
      type: object
      required: [state, sandboxes, cpus, memoryBytes, storedBytes]
      properties:
        state: {type: string}
        sandboxes: {type: integer, format: int64}
        cpus: {type: integer, format: int64, x-go-name: CPUs}
        memoryBytes: {type: integer, format: int64, description: The sum of their
            memory limits.}
        storedBytes: {type: integer, format: int64}
    StateTotalList:
      type: object
      required: [states]
      properties:
        states: {type: array, items: {$ref: "#/components/schemas/StateTotal"}}
    Timeline:
      type: object
      required: [since, until, stepSeconds, points, states]
      properties:
        since: {type: string, format: date-time}
        until: {type: string, format: date-time}
        stepSeconds: {type: number, format: double}
        points: {type: array, items: {$ref: "#/components/schemas/TimelinePoint"},
          description: One for each step in which it was running or paused.}
        states: {type: array, items: {$ref: "#/components/schemas/TimelineState"},
          description: Those since its 1000th last event.}
    TimelinePoint:
      type: object
      required: [time, cpuPercent, memoryBytes, diskBytes]
      properties:
        time: {type: string, format: date-time, description: When the step begins.}
        cpuPercent: {type: number, format: double, x-go-name: CPUPercent, description: 100
            when all of its CPUs are busy.}
        memoryBytes: {type: integer, format: int64}
        diskBytes: {type: integer, format: int64}
    TimelineState:
      type: object
      required: [state, since, until]
      properties:
        state: {type: string}
        since: {type: string, format: date-time}
        until: {type: string, format: date-time}
    VolumeRequest:
      type: object
      required: [name]
      properties:
        name: {type: string}
        team: {type: string, description: The default is the caller's.}
        sizeBytes: {type: integer, format: int64, description: "The limit on its files,
            10 GiB by default. For S3, on its local cache."}
        s3: {type: string, description: "s3://BUCKET/PREFIX, with ?endpoint=URL&region=REGION
            if needed. Without it the volume is local."}
    Volume:
      type: object
      required: [id, name, team, sizeBytes, storedBytes, sandboxes, createdAt]
      properties:
        id: {type: string}
        name: {type: string}
        team: {type: string}
        sizeBytes: {type: integer, format: int64}
        storedBytes: {type: integer, format: int64, description: The room that it
            takes on the server.}
        s3: {type: string}
        sandboxes: {type: array, items: {type: string}, description: "The ids of the
            sandboxes that mount it, in any state."}
        createdAt: {type: string, format: date-time}
    VolumeList:
      type: object
      required: [volumes]
      properties:
        volumes: {type: array, items: {$ref: "#/components/schemas/Volume"}}
    WebhookRequest:
      type: object
      required: [url]
      properties:
        url: {type: string}
        events: {type: array, items: {type: string}, description: The types of event
            to send. The default is all.}
    Webhook:
      type: object
      required: [id, team, url, events, createdAt, delivered, dropped, failures]
      properties:
        id: {type: string}
        team: {type: string}
        url: {type: string}
        events: {type: array, items: {type: string}, description: Empty if every type
            is sent.}
        createdAt: {type: string, format: date-time}
        delivered: {type: integer, format: int64}
        dropped: {type: integer, format: int64, description: Events that were given
            up after a day of failures.}
        failures: {type: integer, description: Failed attempts since the last success.}
        lastError: {type: string}
        retryAt: {type: string, format: date-time}
        secret: {type: string, description: Signs each request. Only in the answer
            to createWebhook.}
    WebhookList:
      type: object
      required: [webhooks]
      properties:
        webhooks: {type: array, items: {$ref: "#/components/schemas/Webhook"}}
