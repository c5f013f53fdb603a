"""Link prediction: recommends users to follow, from the social graph and the histories."""
