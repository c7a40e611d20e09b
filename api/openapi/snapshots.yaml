paths:
  /sandboxes/{sandbox}/snapshots:
    post:
      operationId: createSnapshot
      tags: [snapshots]
      summary: Save a sandbox's files and memory while it runs on.
      parameters: [{$ref: "#/components/parameters/SandboxRef"}]
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/SnapshotRequest"}
      responses:
        "201": {$ref: "#/components/responses/OneSnapshot"}
        default: {$ref: "#/components/responses/Failure"}
  /sandboxes/{sandbox}/fork:
    post:
      operationId: forkSandbox
      tags: [snapshots]
      summary: Copy a sandbox, with its running processes.
      parameters: [{$ref: "#/components/parameters/SandboxRef"}]
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/ForkRequest"}
      responses:
        "201":
          description: At least one copy was made.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/ForkResult"}
        default: {$ref: "#/components/responses/Failure"}
  /sandboxes/{sandbox}/rollback:
    post:
      operationId: rollbackSandbox
      tags: [snapshots]
      summary: Return a sandbox to a snapshot, after keeping its present state as another.
      parameters: [{$ref: "#/components/parameters/SandboxRef"}]
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/RollbackRequest"}
      responses:
        "200":
          description: The sandbox, and the snapshot that undoes the rollback.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/RollbackResult"}
        default: {$ref: "#/components/responses/Failure"}
  /snapshots:
    get:
      operationId: listSnapshots
      tags: [snapshots]
      summary: List snapshots, newest first.
      parameters:
        - {name: sandbox, in: query, description: Only those of this sandbox. A deleted sandbox has only its id., schema: {type: string}}
        - $ref: "#/components/parameters/Limit"
        - $ref: "#/components/parameters/Cursor"
      responses:
        "200":
          description: One page.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/SnapshotList"}
        default: {$ref: "#/components/responses/Failure"}
  /snapshots/{snapshot}:
    parameters:
      - {name: snapshot, in: path, required: true, description: A snapshot's id or name., schema: {type: string}}
    get:
      operationId: getSnapshot
      tags: [snapshots]
      summary: Describe a snapshot.
      responses:
        "200": {$ref: "#/components/responses/OneSnapshot"}
        default: {$ref: "#/components/responses/Failure"}
    delete:
      operationId: deleteSnapshot
      tags: [snapshots]
      summary: Delete a snapshot. Sandboxes made from it are not affected.
      responses:
        "204": {description: It is gone.}
        default: {$ref: "#/components/responses/Failure"}
components:
  responses:
    OneSnapshot:
      description: The snapshot.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Snapshot"}
  schemas:
    Snapshot:
      type: object
      required: [id, team, sandboxId, reason, hasMemory, resources, createdAt]
      properties:
        id: {type: string}
        name: {type: string}
        team: {type: string}
        sandboxId: {type: string, description: "Its source, which may since have been deleted."}
        reason: {type: string, description: "user, periodic, rollback, or recovered for the files of a lost worker that returned."}
        hasMemory: {type: boolean, description: False if it holds files only.}
        memoryBytes: {type: integer, format: int64, description: The size of its memory image.}
        template: {type: string}
        resources: {$ref: "#/components/schemas/Resources"}
        engine: {type: string}
        createdAt: {type: string, format: date-time}
        archivedAt: {type: string, format: date-time}
        evicted: {type: boolean, description: "Its files are only in the archive, and are fetched when they are next needed."}
    SnapshotList:
      type: object
      required: [snapshots]
      properties:
        snapshots: {type: array, items: {$ref: "#/components/schemas/Snapshot"}}
        nextCursor: {type: string, description: Absent on the last page.}
    SnapshotRequest:
      type: object
      properties:
        name: {type: string, description: An older snapshot that has the name keeps only its id.}
        filesOnly: {type: boolean, description: Leave out memory and processes.}
    ForkRequest:
      type: object
      properties:
        count: {type: integer, description: "From 1, the default, to 100."}
    ForkResult:
      type: object
      required: [sandboxes, errors]
      properties:
        sandboxes: {type: array, items: {$ref: "#/components/schemas/Sandbox"}}
        errors: {type: array, items: {$ref: "#/components/schemas/Error"}, description: One for each copy that failed.}
    RollbackRequest:
      type: object
      required: [snapshot]
      properties:
        snapshot: {type: string, description: A snapshot's id or name.}
    RollbackResult:
      type: object
      required: [sandbox, kept]
      properties:
        sandbox: {$ref: "#/components/schemas/Sandbox"}
        kept: {$ref: "#/components/schemas/Snapshot"}
