version: v2
lint:
  use:
    - STANDARD
    - COMMENT_SERVICE
    - COMMENT_RPC
  except:
    # People type these names: `Fleet/ListClusters` reads better than `FleetService/ListClusters`.
    - SERVICE_SUFFIX
  ignore_only:
    # A stream that goes both ways carries neither requests nor responses.
    RPC_REQUEST_STANDARD_NAME: [olmfleet/v1/agent.proto]
    RPC_RESPONSE_STANDARD_NAME: [olmfleet/v1/agent.proto]
  ignore:
    # Upstream's catalog protocol, whose names are not ours to choose.
    - api
breaking:
  use:
    - FILE
