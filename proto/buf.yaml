version: v2
lint:
  use:
    - STANDARD
    - COMMENT_SERVICE
    - COMMENT_RPC
  except:
    # People type these names: `Fleet/ListClusters` reads better than `FleetService/ListClusters`.
    - SERVICE_SUFFIX
  ignore:
    # Upstream's catalog protocol, whose names are not ours to choose.
    - api
breaking:
  use:
    - FILE
