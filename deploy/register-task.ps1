# Registers a Windows scheduled task that runs `slicewise serve` from boot, whether or not you are signed in.
# In a PowerShell started as administrator, with Slicewise's environment active:
#
#   .\register-task.ps1
#
# Windows ends a task without warning, which costs each device at most one slice. To lose nothing before a
# planned restart, run `slicewise pause STORE`, and afterwards `slicewise resume STORE --later`.
param(
    [string] $Slicewise = (Get-Command slicewise -ErrorAction Stop).Source,
    [string] $TaskName = "Slicewise"
)
$ErrorActionPreference = "Stop"

$action = New-ScheduledTaskAction -Execute $Slicewise -Argument "serve" -WorkingDirectory $env:USERPROFILE

# The second trigger starts it again if it has ended, and is ignored while it runs.
$triggers = @(
    (New-ScheduledTaskTrigger -AtStartup),
    (New-ScheduledTaskTrigger -Once -At (Get-Date) -RepetitionInterval (New-TimeSpan -Minutes 5))
)

# By default a task is ended after three days, and whenever a laptop is unplugged.
$settings = New-ScheduledTaskSettingsSet -ExecutionTimeLimit ([TimeSpan]::Zero) -MultipleInstances IgnoreNew `
    -AllowStartIfOnBatteries -DontStopIfGoingOnBatteries -StartWhenAvailable

# S4U stores no password. Such a task reaches local disks and S3, but not network shares.
$user = [Security.Principal.WindowsIdentity]::GetCurrent().Name
$principal = New-ScheduledTaskPrincipal -UserId $user -LogonType S4U

Register-ScheduledTask -TaskName $TaskName -Action $action -Trigger $triggers -Settings $settings `
    -Principal $principal -Description "Slicewise campaigns and their Prefect server" -Force
Start-ScheduledTask -TaskName $TaskName
