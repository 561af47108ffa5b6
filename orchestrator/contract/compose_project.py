from orchestrator.contract.compose.project import compose_program

__all__ = ["compose_program"]
