paths:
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
      summary: Make a volume. One in S3, or for another team, needs an operator's key.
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
        - {name: force, in: query, description: Discard files that have not reached the bucket., schema: {type: boolean}}
      responses:
        "204": {description: The volume is gone.}
        default: {$ref: "#/components/responses/Failure"}
components:
  parameters:
    VolumeRef: {name: volume, in: path, required: true, description: The volume's id or name., schema: {type: string}}
  schemas:
    VolumeRequest:
      type: object
      required: [name]
      properties:
        name: {type: string}
        team: {type: string, description: The default is the caller's.}
        sizeBytes: {type: integer, format: int64, description: "The limit on its files, 10 GiB by default. With s3, on those that have yet to be uploaded."}
        s3: {type: string, description: "s3://BUCKET/PREFIX, with ?endpoint=URL&region=REGION if needed, and access=read for a bucket that is only read. Without it the volume is local."}
    Volume:
      type: object
      required: [id, name, team, sizeBytes, storedBytes, sandboxes, createdAt]
      properties:
        id: {type: string}
        name: {type: string}
        team: {type: string}
        sizeBytes: {type: integer, format: int64}
        storedBytes: {type: integer, format: int64, description: The room that it takes on the server.}
        s3: {type: string}
        problem: {type: string, description: "Why a file has not reached the bucket. In a cluster, that of the worker which answers."}
        sandboxes: {type: array, items: {type: string}, description: "The ids of the sandboxes that mount it, in any state."}
        createdAt: {type: string, format: date-time}
    VolumeList:
      type: object
      required: [volumes]
      properties:
        volumes: {type: array, items: {$ref: "#/components/schemas/Volume"}}
