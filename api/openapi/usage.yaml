paths:
  /usage:
    get:
      operationId: getUsage
      tags: [usage]
      summary: Add up and price the team's usage, or every team's for an operator. No sandbox is woken.
      parameters:
        - {name: by, in: query, description: "sandbox (the default), team, day or label:KEY. Days are UTC.", schema: {type: string}}
        - {name: since, in: query, description: The default is the beginning., schema: {type: string, format: date-time}}
        - {name: until, in: query, description: The default is now., schema: {type: string, format: date-time}}
        - {name: team, in: query, description: Only this team., schema: {type: string}}
        - {name: sandbox, in: query, description: "Only this sandbox, by id or name. It may have been deleted.", schema: {type: string}}
        - {name: label, in: query, description: "Only sandboxes with all of these labels, each as KEY=VALUE.", schema: {type: array, items: {type: string}}}
        - {name: top, in: query, description: Return only this many rows. The total and the cost still cover all., schema: {type: integer}}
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
      summary: Return a sandbox's states, CPU, memory and disk over time, without waking it. It may have been deleted.
      parameters:
        - $ref: "#/components/parameters/SandboxRef"
        - {name: since, in: query, description: The default is its creation., schema: {type: string, format: date-time}}
      responses:
        "200":
          description: The timeline.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Timeline"}
        default: {$ref: "#/components/responses/Failure"}
components:
  schemas:
    UsageReport:
      type: object
      required: [by, since, until, groups, rows, total, cost]
      properties:
        by: {type: string}
        since: {type: string, format: date-time, description: No earlier than the oldest sandbox in the report.}
        until: {type: string, format: date-time}
        groups: {type: integer, description: How many rows there are without top.}
        rows: {type: array, items: {$ref: "#/components/schemas/UsageRow"}, description: "By date, or else by CPU time, most first."}
        total: {$ref: "#/components/schemas/UsageRow"}
        cost: {$ref: "#/components/schemas/CostComparison"}
        costProblem: {type: string, description: "Why there are no bills, if the server cannot read its rate cards."}
    UsageRow:
      type: object
      required: [key, sandboxes, cpuSeconds, busySeconds, dutyCycle, runningSeconds, pausedSeconds, hibernatedSeconds, expiredSeconds,
        wallSeconds, provisionedByteSeconds, residentByteSeconds, storedBytes, storedByteSeconds, storedAsleepByteSeconds, creations, wakes, wakeSeconds,
        sentBytes, receivedBytes]
      properties:
        key: {type: string, description: "A sandbox's id, a team, a date or a label's value, which is empty for sandboxes without the label."}
        sandbox:
          description: Only when grouped by sandbox.
          allOf: [{$ref: "#/components/schemas/UsageSandbox"}]
          x-go-type: "*UsageSandbox"
        sandboxes: {type: integer}
        cpuSeconds: {type: number, format: double, x-go-name: CPUSeconds, description: "Busy CPU time, without Torpor's saving and restoring."}
        busySeconds: {type: number, format: double, description: CPU time divided by each sandbox's CPUs.}
        dutyCycle: {type: number, format: double, description: "The share of their CPUs that the sandboxes used while running, from 0 to 1."}
        runningSeconds: {type: number, format: double}
        pausedSeconds: {type: number, format: double}
        hibernatedSeconds: {type: number, format: double}
        expiredSeconds: {type: number, format: double}
        wallSeconds: {type: number, format: double, description: The time in all four states.}
        provisionedByteSeconds: {type: number, format: double, description: The memory limit over the time running or paused.}
        residentByteSeconds: {type: number, format: double, description: The host memory really held over that time.}
        storedBytes: {type: integer, format: int64, description: Disks and memory images held now. Zero for a day.}
        storedByteSeconds: {type: number, format: double}
        storedAsleepByteSeconds: {type: number, format: double, description: The part of storedByteSeconds spent not running.}
        creations: {type: integer, format: int64}
        wakes: {type: integer, format: int64}
        wakeSeconds: {type: number, format: double, description: The time that all those wakes took.}
        sentBytes: {type: integer, format: int64, description: On outbound connections.}
        receivedBytes: {type: integer, format: int64}
        costs:
          type: object
          description: US dollars under each rate card, by its name. The rows add up to its bill.
          additionalProperties: {type: number, format: double}
          x-go-type: map[string]float64
    UsageSandbox:
      type: object
      required: [team, state, cpus, memoryBytes]
      properties:
        name: {type: string}
        team: {type: string}
        state: {type: string, description: "running, paused, hibernated, expired or deleted."}
        labels: {$ref: "#/components/schemas/Strings"}
        cpus: {type: integer, x-go-name: CPUs}
        memoryBytes: {type: integer, format: int64}
    CostComparison:
      type: object
      description: Prices in US dollars under each of the server's rate cards.
      x-go-type: cost.Comparison
      x-go-type-import: {path: torpor/internal/meter/cost}
      required: [bills, breakEvens]
      properties:
        bills:
          type: array
          description: One for each rate card. Empty if the server cannot read its cards.
          items:
            type: object
            required: [card, title, source, dated, total, busy, idle, storage, creations, neverAsleep]
            properties:
              card: {type: string}
              title: {type: string}
              source: {type: string}
              dated: {type: string}
              total: {type: number, description: "The sum of busy, idle, storage and creations."}
              busy: {type: number}
              idle: {type: number, description: For CPUs and memory that were awake with nothing to do.}
              storage: {type: number}
              creations: {type: number}
              neverAsleep: {type: number, description: What the total would be had the sandboxes never slept.}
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
        memoryBytes: {type: integer, format: int64, description: The sum of their memory limits.}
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
        points: {type: array, items: {$ref: "#/components/schemas/TimelinePoint"}, description: One for each step in which it was running or paused.}
        states: {type: array, items: {$ref: "#/components/schemas/TimelineState"}, description: Those since its 1000th last event.}
    TimelinePoint:
      type: object
      required: [time, cpuPercent, memoryBytes, diskBytes]
      properties:
        time: {type: string, format: date-time, description: When the step begins.}
        cpuPercent: {type: number, format: double, x-go-name: CPUPercent, description: 100 when all of its CPUs are busy.}
        memoryBytes: {type: integer, format: int64}
        diskBytes: {type: integer, format: int64}
    TimelineState:
      type: object
      required: [state, since, until]
      properties:
        state: {type: string}
        since: {type: string, format: date-time}
        until: {type: string, format: date-time}
