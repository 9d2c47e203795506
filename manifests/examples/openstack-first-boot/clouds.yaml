# Not a Kubernetes object: the file that OpenStack's clients read. Put the cloud's CA beside it.
clouds:
  private:
    auth:
      auth_url: https://keystone.example.com:5000/v3
    region_name: RegionOne
    cacert: cloud-ca.crt
