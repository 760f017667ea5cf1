"""The guided tour, played for real in a scratch folder."""
