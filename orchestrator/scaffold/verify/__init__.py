"""`orch init --verify`: tries a draft in a throwaway environment, finds the app's login, and mends what fails."""
