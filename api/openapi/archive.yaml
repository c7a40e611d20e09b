paths:
  /archive:
    get:
      operationId: getArchive
      tags: [archive]
      summary: Say how far the archive lags. It needs an operator's key.
      responses:
        "200":
          description: The state of the archive.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/ArchiveStatus"}
        default: {$ref: "#/components/responses/Failure"}
  /archive/sync:
    post:
      operationId: syncArchive
      tags: [archive]
      summary: Copy all that has changed, the files of awake sandboxes included, and wait for that. It needs an operator's key.
      responses:
        "200":
          description: The state of the archive, which has everything as it was when the request arrived.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/ArchiveStatus"}
        default: {$ref: "#/components/responses/Failure"}
components:
  schemas:
    ArchiveStatus:
      type: object
      description: The counts are of the sandboxes and snapshots of every team.
      required: [url, current, evicted, awake, waiting, problems]
      properties:
        url: {type: string}
        current: {type: integer, description: Those whose copy is the same as what the server has.}
        evicted: {type: integer, description: Those of current whose files are only in the archive.}
        awake: {type: integer, description: "Running and paused sandboxes, whose files are copied periodically."}
        waiting: {type: integer, description: Those that have changed and are yet to be copied.}
        oldestCopyAt: {type: string, format: date-time, description: "The stalest copy among the awake and the waiting, or the creation of one that has none."}
        problems: {type: array, items: {type: string}, description: The last errors of up to 20 jobs that are failing.}
