paths:
  /workers:
    get:
      operationId: listWorkers
      tags: [workers]
      summary: List the workers of a cluster. It needs an operator's key.
      responses:
        "200":
          description: The workers, in the order that they joined.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/WorkerList"}
        default: {$ref: "#/components/responses/Failure"}
components:
  schemas:
    WorkerList:
      type: object
      required: [workers]
      properties:
        workers: {type: array, items: {$ref: "#/components/schemas/Worker"}}
    Worker:
      type: object
      description: Its figures are as of the last renewal of its lease.
      required: [id, name, pool, state, version, joinedAt, sandboxes, cpus, busyCpus, memoryBytes, freeBytes, load]
      properties:
        id: {type: string, description: "Names its data directory, which a later pod may inherit."}
        name: {type: string}
        pool: {type: string}
        region: {type: string}
        state: {type: string, description: "starting, ready, draining, stopped, or lost if its lease has run out."}
        version: {type: string}
        joinedAt: {type: string, format: date-time}
        sandboxes: {type: integer, description: Those that are running or paused.}
        maxSandboxes: {type: integer}
        cpus: {type: number, format: double}
        busyCpus: {type: number, format: double}
        memoryBytes: {type: integer, format: int64}
        freeBytes: {type: integer, format: int64}
        load: {type: number, format: double, description: "From 0 to 1: the largest share in use of its memory, CPUs and maxSandboxes."}
